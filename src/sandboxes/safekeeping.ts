import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import { forAll } from '../core/slices.ts';
import type { Belongings, Kept } from '../depot/parts.ts';
import type { Ending } from '../worker/seam.ts';
import { hasDeadline, type Sandbox, type SandboxRecord, workerOf } from './sandbox.ts';
import { eventOf } from './sandbox-events.ts';
import type { Sandboxes, SandboxesParts } from './sandboxes.ts';

const RETRY_MS = { first: 2000, most: 120_000 };
const RETRIES_AT_ONCE = 4;
const ORPHANED: Ending = { reason: 'lost', detail: 'the worker that had its files was lost' };

export function belongingsOf(record: SandboxRecord): Belongings {
  const { project, environment, limits, disk, paused } = record;
  return { project, limits, disk, image: environment.image, memory: paused?.stored, worker: workerOf(record) };
}

/** Unset unless it has a disk that outlasts its processes. */
export function keptOf(record: SandboxRecord): Kept | undefined {
  return record.disk === undefined || record.purpose ? undefined : { ...belongingsOf(record), disk: record.disk };
}

/** In a cluster, sees to it that paused sandboxes are in S3. On one machine it does nothing. */
export class Safekeeping {
  readonly #parts: SandboxesParts;
  readonly #sandboxes: Sandboxes;
  readonly #retries = new Semaphore(RETRIES_AT_ONCE);
  readonly #owed = new WeakSet<Sandbox>();
  #isClosed = false;

  constructor(parts: SandboxesParts, sandboxes: Sandboxes) {
    this.#parts = parts;
    this.#sandboxes = sandboxes;
  }

  close(): void {
    this.#isClosed = true;
  }

  /** Call it in the sandbox's turn, while nothing runs in it. */
  async keep({ record }: Sandbox, memory = record.paused?.stored): Promise<void> {
    const kept = this.#parts.depot && keptOf(record);
    if (kept) await this.#parts.depot?.paused.keep({ ...kept, memory });
  }

  /** For a pause that cannot be refused. After a failure it goes on trying for as long as the sandbox stays paused. */
  async insist(sandbox: Sandbox, memory: string | undefined): Promise<void> {
    await this.keep(sandbox, memory).catch((cause: unknown) => {
      const { code, message } = StockadeError.from(cause);
      const outcome = `The paused sandbox is only on its worker so far: ${message}`;
      if (!sandbox.gone)
        this.#parts.audit.note(eventOf(sandbox.record, 'sandbox.unsaved', undefined, outcome, { code }));
      this.#owe(sandbox);
    });
  }

  /** The last leader may have left some owing. */
  catchUp(): void {
    for (const sandbox of this.#sandboxes.all()) if (this.#isOwed(sandbox)) this.#owe(sandbox);
  }

  /** A sandbox that dozes on disk has no slot, so no worker's loss is reported for it. */
  endOrphans(): Promise<void> {
    return forAll(this.#sandboxes.all(), ({ record, ref, reboot }) => {
      const isOrphan = !record.slot && !reboot && record.disk && !this.#parts.depot?.paused.exists(record.disk);
      return isOrphan ? this.#sandboxes.ended(ref, ORPHANED) : undefined;
    });
  }

  #isOwed({ record, gone }: Sandbox): boolean {
    const kept = !gone && !this.#isClosed && !hasDeadline(record) && keptOf(record);
    return kept ? this.#parts.depot?.paused.isKept(kept) === false : false;
  }

  #owe(sandbox: Sandbox, afterMs = RETRY_MS.first): void {
    if (this.#owed.has(sandbox)) return;
    this.#owed.add(sandbox);
    const attempt = async (): Promise<void> => {
      this.#owed.delete(sandbox);
      if (this.#isOwed(sandbox)) await this.keep(sandbox);
    };
    const retry = (): void =>
      void this.#retries
        .run(() => this.#sandboxes.change(sandbox, attempt))
        .catch(() => sandbox.gone ?? this.#owe(sandbox, Math.min(2 * afterMs, RETRY_MS.most)));
    setTimeout(retry, afterMs).unref();
  }
}
