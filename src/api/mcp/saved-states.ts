import type { Caller } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { randomHex } from '../../core/ids.ts';
import type { Visit } from '../../sandboxes/guests.ts';
import { requireThawed } from '../../sandboxes/sandbox.ts';
import type { Services } from '../services.ts';

/** In the metadata of a session's sandboxes, and so of their snapshots. */
export const MCP_MARK = 'stockade.mcp';
const OWN_NAME = /^mcp-[\da-f]{24}$/;
const MAX_SNAPSHOTS = 20;
const IN_USE = 'invalid_argument';

/** A session's snapshots. The model's names for them are only keys of this map, so none can lead to another's. */
export class SavedStates {
  readonly #services: Services;
  readonly #caller: Caller;
  readonly #references = new Map<string, string>();
  /** Those that have lost their names. One cannot be removed while the sandbox runs on it. */
  readonly #unwanted = new Set<string>();

  constructor(services: Services, caller: Caller) {
    this.#services = services;
    this.#caller = caller;
  }

  get names(): string {
    return [...this.#references.keys()].map((name) => JSON.stringify(name)).join(', ');
  }

  /** Says whether it has the processes too. */
  async save({ sandbox: { record }, signal }: Visit, name: string): Promise<boolean> {
    // The session's key may be an admin's, which could copy a frozen sandbox.
    requireThawed(record);
    const replaced = this.#references.get(name);
    if (!replaced && this.#references.size >= MAX_SNAPSHOTS) {
      throw new StockadeError('exhausted', `This session has ${MAX_SNAPSHOTS} snapshots, the limit`, {
        hint: `Use one of their names again: ${this.names}.`,
      });
    }
    const wish = { name: `mcp-${randomHex(24)}` };
    const { version } = await this.#services.snapshots.create(this.#caller, record.id, wish, signal);
    // By its version, since any key of the project can give the name a new one.
    this.#references.set(name, `${wish.name}:${version.id}`);
    if (replaced) this.#unwanted.add(replaced);
    await this.#removeUnwanted();
    return version.memory !== undefined;
  }

  /** Says whether the processes came back too. */
  async restore({ sandbox: { record }, signal }: Visit, name: string): Promise<boolean> {
    const snapshot = this.#references.get(name);
    if (!snapshot) {
      throw new StockadeError('not_found', `This session has no snapshot named ${JSON.stringify(name)}`, {
        hint: this.names ? `It has ${this.names}.` : 'It has taken none.',
      });
    }
    await this.#services.snapshots.reset(this.#caller, record.id, { snapshot }, signal);
    return record.carriesOn === true;
  }

  removeAll(): Promise<void> {
    for (const reference of this.#references.values()) this.#unwanted.add(reference);
    this.#references.clear();
    return this.#removeUnwanted();
  }

  /** No session outlives its server, but after a stop or a crash its snapshots may. */
  async removeOrphans(): Promise<void> {
    const { snapshots, server } = this.#services;
    for (const { template, version } of snapshots.list(this.#caller)) {
      const isOurs = OWN_NAME.test(template.name ?? '') && version.snapshot?.metadata[MCP_MARK];
      if (isOurs && version.createdAtMs < server.startedAtMs) await this.#remove(`${template.name}:${version.id}`);
    }
  }

  async #removeUnwanted(): Promise<void> {
    for (const reference of this.#unwanted) if (await this.#remove(reference)) this.#unwanted.delete(reference);
  }

  /** Says whether it is gone. */
  async #remove(reference: string): Promise<boolean> {
    try {
      await this.#services.snapshots.remove(this.#caller, reference);
      return true;
    } catch (error) {
      const { code } = StockadeError.from(error);
      if (code !== 'not_found' && code !== IN_USE) this.#services.log(`${reference} was not removed`, error);
      return code === 'not_found';
    }
  }
}
