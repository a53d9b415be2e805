import { nameOf } from '../catalogue/names.ts';
import { type Found, type Memory, withLayer } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { partsOf } from '../core/image.ts';
import type { CallerNetwork } from '../policy/network.ts';
import { isUnusable, misfitOf, type Setting } from './memory.ts';
import type { SandboxRecord } from './sandbox.ts';
import type { SandboxesParts } from './sandboxes.ts';
import { canStartAhead, type StartedTemplate, type StartedTemplates } from './started-templates.ts';

/** What a sandbox is made from. */
export type Origin = Pick<SandboxRecord, 'template' | 'alias' | 'version' | 'environment'>;

/** With a memory, its processes carry on from that, and no start command is run. */
export type Start = Origin & { memory?: Memory };

export interface StartTerms extends Setting {
  network: CallerNetwork;
  filesOnly: boolean;
}

export function startOf({ template, version }: Found, started?: StartedTemplate): Start {
  const origin = { template: template.id, alias: template.name, version: version.id, environment: version.environment };
  if (!started) return origin;
  return { ...origin, environment: withLayer(version.environment, started.layer), memory: started.memory };
}

/** A snapshot that was taken with memory never gives its files alone unasked. */
function requireMemory({ template, version: { memory, lostMemory } }: Found, setting: Setting): void {
  const why = lostMemory ? `it was not kept when ${lostMemory}` : memory && misfitOf(memory, setting);
  if (why) throw new StockadeError('memory_unusable', `The memory of ${nameOf(template)} cannot be restored: ${why}`);
}

/** Chooses how a sandbox starts from a template or a snapshot: with a boot, or from memory. */
export class Origins {
  readonly #parts: SandboxesParts;
  readonly #started: StartedTemplates;

  constructor(parts: SandboxesParts, started: StartedTemplates) {
    this.#parts = parts;
    this.#started = started;
  }

  /** `begin` must take hold of the image before it waits. It is called again if a started template proves unusable. */
  async use<T>(found: Found, terms: StartTerms, begin: (start: Start) => Promise<T>): Promise<T> {
    const { catalogue } = this.#parts;
    if (!terms.filesOnly) requireMemory(found, terms);
    if (!terms.filesOnly && canStartAhead(found, terms, terms.network)) return this.#useStarted(found, terms, begin);
    await catalogue.ready(found);
    if (terms.filesOnly) return begin(startOf(found));
    // It may have gone cold meanwhile.
    requireMemory(found, terms);
    return this.#holding({ ...startOf(found), memory: found.version.memory }, begin);
  }

  async #useStarted<T>(found: Found, { policy, limits }: StartTerms, begin: (start: Start) => Promise<T>): Promise<T> {
    const wish = { ...found, policy, limits };
    for (let tries = 1; ; tries++) {
      const started = tries <= 2 ? await this.#started.obtain(wish) : undefined;
      try {
        return await this.#holding(startOf(found, started), async (start) => {
          await this.#parts.catalogue.ready(found);
          return begin(start);
        });
      } catch (error) {
        if (!started || !isUnusable(error)) throw error;
        await this.#started.discard(wish, started, { giveUp: tries === 2 });
      }
    }
  }

  #holding<T>(start: Start, begin: (start: Start) => Promise<T>): Promise<T> {
    if (!start.memory) return begin(start);
    const release = this.#parts.storage.hold([...partsOf(start.environment.image), start.memory.id]);
    return begin(start).finally(release);
  }
}
