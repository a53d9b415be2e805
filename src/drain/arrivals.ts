import { StockadeError } from '../core/errors.ts';
import { isUnusable } from '../sandboxes/memory.ts';
import { hasProcesses, type Sandbox, type SandboxRecord, termsOf } from '../sandboxes/sandbox.ts';
import { Timetable } from '../sandboxes/timetable.ts';
import type { DrainParts } from './parts.ts';

const AT_ONCE = 16;
/** Asking whether there is room costs little, but not nothing. */
const MAX_LOOKS = 200;
const NO_ROOM_RETRY_MS = 2000;
const FAILURE_RETRY_MS = 30_000;

/** A hosted session that has lost its processes gets a new sandbox from its supervisor. */
function isWaiting(record: SandboxRecord): boolean {
  const { id, paused, slot, frozen, session } = record;
  if (paused?.cause !== 'move' || slot || frozen !== undefined) return false;
  return hasProcesses(record) || (session?.id ?? id) === id;
}

/** Resumes the sandboxes that a drain has paused, when there is room. Their rows say which, so a new leader carries on. */
export class Arrivals {
  readonly #parts: DrainParts;
  readonly #waiting = new Timetable<Sandbox>();
  readonly #heldBack = new Set<Sandbox>();
  readonly #resuming = new Set<Sandbox>();
  readonly #closing = new AbortController();

  /** Make it before the sandboxes are taken back. */
  constructor(parts: DrainParts) {
    this.#parts = parts;
    parts.sandboxes.index.follow((sandbox, exists) => {
      if (!exists || !isWaiting(sandbox.record)) this.#waiting.set(sandbox, undefined);
      else if (!this.#waiting.has(sandbox)) this.#waiting.set(sandbox, 0);
    });
  }

  /** Until all of them have left, the volume that they share is still on the old worker. */
  holdBack(company: Sandbox[], left: Promise<unknown>): void {
    for (const sandbox of company) this.#heldBack.add(sandbox);
    void left.finally(() => {
      for (const sandbox of company) this.#heldBack.delete(sandbox);
      this.advance();
    });
  }

  advance(): void {
    if (this.#closing.signal.aborted) return;
    for (const sandbox of this.#waiting.due(Date.now(), MAX_LOOKS)) {
      if (this.#resuming.size === AT_ONCE) return;
      if (this.#heldBack.has(sandbox) || this.#resuming.has(sandbox)) continue;
      if (this.#hasRoomFor(sandbox.record)) void this.#resume(sandbox);
      else this.#putOff(sandbox, NO_ROOM_RETRY_MS);
    }
  }

  close(): void {
    this.#closing.abort();
  }

  /** Without this look, each would take a place in the queue of creates. */
  #hasRoomFor(record: SandboxRecord): boolean {
    try {
      return Boolean(this.#parts.fleet.place({ ...termsOf(record), timeoutMs: 0, env: {} }));
    } catch {
      return false;
    }
  }

  async #resume(sandbox: Sandbox): Promise<void> {
    const { log } = this.#parts;
    const { signal } = this.#closing;
    this.#resuming.add(sandbox);
    try {
      await this.#wake(sandbox, signal);
    } catch (cause) {
      const { code, message } = StockadeError.from(cause);
      if (!sandbox.gone && !signal.aborted) log(`${sandbox.record.id} stays paused for now: ${message}`);
      this.#putOff(sandbox, code === 'exhausted' || code === 'unavailable' ? NO_ROOM_RETRY_MS : FAILURE_RETRY_MS);
    }
    this.#resuming.delete(sandbox);
    this.advance();
  }

  /** Waiting would not help memory that fits no worker, as after an upgrade of its runtime. */
  async #wake(sandbox: Sandbox, signal: AbortSignal): Promise<void> {
    const { lives } = this.#parts;
    const visit = { sandbox, actor: undefined, signal };
    try {
      await lives.wakeIfIdle(visit);
    } catch (error) {
      if (!isUnusable(error)) throw error;
      await lives.giveUpMemory(sandbox, StockadeError.from(error.cause ?? error).message);
      if (isWaiting(sandbox.record)) await lives.wakeIfIdle(visit);
    }
  }

  #putOff(sandbox: Sandbox, ms: number): void {
    if (this.#waiting.has(sandbox)) this.#waiting.set(sandbox, Date.now() + ms);
  }
}
