import { pause } from '../audit/pause.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { Version } from '../catalogue/template.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import type { Pools } from '../sandboxes/pools.ts';
import type { ColdCopies, ColdCopy } from './cold-copies.ts';
import { type ColdSnapshots, nameOf } from './cold-snapshots.ts';
import { Retries } from './retries.ts';

export interface ColdChoresParts {
  config: LiveConfig;
  catalogue: Catalogue;
  storage: Storage;
  pools: Pools;
  log: Logger;
}

const BETWEEN_LOOKS_MS = 1000;
/** How long a deletion waits for the store, once the key is destroyed. */
const REMOVAL_WAIT_MS = 3000;

/** What happens in cold storage unasked: snapshots go there when they are due, and objects with no key are removed. */
export class ColdChores {
  readonly #parts: ColdChoresParts;
  readonly #snapshots: ColdSnapshots;
  readonly #copies: ColdCopies;
  readonly #retries: Retries;
  readonly #closing = new AbortController();
  #running: Promise<unknown> | undefined;
  #readers = 0;

  constructor(parts: ColdChoresParts, snapshots: ColdSnapshots, copies: ColdCopies) {
    this.#parts = parts;
    this.#snapshots = snapshots;
    this.#copies = copies;
    this.#retries = new Retries(parts.log);
    parts.config.onChange(() => this.#retries.forget());
    parts.catalogue.onRemove(async (_, { id, cold, environment }) => {
      await snapshots.destroyKey(id);
      if (cold) await parts.storage.release(environment.image.layers);
      const leftovers = copies.leftovers().filter(({ version }) => version === id);
      if (leftovers.length > 0) await this.#remove(leftovers, AbortSignal.timeout(REMOVAL_WAIT_MS));
    });
  }

  async start(): Promise<void> {
    await this.#snapshots.recover();
    const { signal } = this.#closing;
    const repeat = async (look: () => Promise<void>): Promise<void> => {
      for (; !signal.aborted; await pause(BETWEEN_LOOKS_MS, signal)) await look();
    };
    const removing = repeat(() => this.#remove(this.#copies.leftovers(), signal));
    this.#running = Promise.all([removing, repeat(() => this.#moveWhatIsDue())]);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await Promise.all([this.#snapshots.close(), this.#running]);
  }

  /** No object is removed while `read` runs. Keys are still destroyed. */
  keepingObjects<T>(read: () => Promise<T>): Promise<T> {
    this.#readers++;
    return read().finally(() => this.#readers--);
  }

  async #remove(leftovers: ColdCopy[], signal: AbortSignal): Promise<void> {
    for (const leftover of leftovers) {
      if (this.#readers > 0) return;
      const failure = `the objects ${leftover.owner}/${leftover.id}.* were not removed from cold storage`;
      await this.#attempt(failure, () => this.#copies.remove(leftover, signal));
    }
  }

  async #moveWhatIsDue(): Promise<void> {
    for (const found of this.#snapshots.all()) {
      const { version } = found;
      const copy = this.#copies.of(version.id);
      const isDue = (): boolean => this.#isDue(version);
      const failure = (what: string): string => `the snapshot ${nameOf(found)} (${version.id}) ${what}`;
      if (copy && this.#copies.isBorrowed(copy))
        await this.#attempt(failure("is still among another server's cold objects"), () =>
          this.#snapshots.adopt(found),
        );
      if (isDue()) await this.#attempt(failure('did not go cold'), () => this.#snapshots.send(found, undefined, isDue));
    }
  }

  #isDue(version: Version): boolean {
    const { config, catalogue, pools } = this.#parts;
    if (version.cold) return false;
    const policy = config.current.policies.find(({ name }) => name === version.snapshot?.policy);
    const dueAtMs = version.usedAtMs + (policy?.retention.coldAfterMs ?? Infinity);
    return dueAtMs <= Date.now() && !catalogue.isInUse(version) && !pools.has(version);
  }

  async #attempt(failure: string, chore: () => Promise<void>): Promise<void> {
    const { signal } = this.#closing;
    if (signal.aborted) return;
    await this.#retries.attempt(failure, () => chore().catch((error) => signal.aborted || Promise.reject(error)));
  }
}
