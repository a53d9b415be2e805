import { ERROR_TABLE, StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import { withUndo } from '../core/undo-stack.ts';
import { refusal, WAYS_OUT } from './memory.ts';
import type { Safekeeping } from './safekeeping.ts';
import {
  hasDeadline,
  hasProcesses,
  lifeOf,
  type Pause,
  pausedError,
  type Sandbox,
  type SandboxRecord,
} from './sandbox.ts';
import { eventOf, notStoredEvent } from './sandbox-events.ts';
import type { Sandboxes, SandboxesParts } from './sandboxes.ts';

/** Of those that nobody waits for. Each has a trial restore, which takes a core and as much RAM again. */
const STORED_AT_ONCE = 2;

const WHY: Record<Pause['cause'], string> = {
  request: '',
  timeout: ' at its timeout',
  idle: ' because it is idle',
  lost: '',
  move: ' to move it to another worker',
};

export function pauseEvent(record: SandboxRecord, cause: Pause['cause'], keepMemory: boolean, actor?: string) {
  const memory = memoryAfter(record, keepMemory);
  const isOnDisk = !record.slot || goesToDisk(record, cause);
  const memoryIn = memory !== 'kept' ? undefined : isOnDisk ? 'disk' : 'ram';
  const what = memoryIn ? `processes and files${isOnDisk ? ' on disk' : ''}` : 'files only';
  const details = { cause, memory, memoryIn, tier: record.policy.tier };
  return eventOf(record, 'sandbox.pause', actor, `Pausing the sandbox${WHY[cause]}, with its ${what}`, details);
}

function memoryAfter(record: SandboxRecord, keepMemory: boolean): Pause['memory'] {
  if (!hasProcesses(record)) return record.paused?.cause === 'move' ? 'dropped' : 'lost';
  return keepMemory ? 'kept' : 'dropped';
}

/** The others are frozen first, and stored when they are due. */
function goesToDisk({ policy }: SandboxRecord, cause: Pause['cause']): boolean {
  return (cause === 'request' || cause === 'move') && hasOwnKernel(policy.tier);
}

/** When it is to go to disk, if ever. A guest must run for a moment to be stored, which one that was frozen may not. */
export function storedAtMs({ slot, paused, frozen, policy, deployment }: SandboxRecord): number | undefined {
  if (!slot || !paused || !hasOwnKernel(policy.tier) || paused.notStored || frozen !== undefined) return undefined;
  return paused.cause === 'idle' ? paused.atMs + ((deployment ?? policy).idleMs ?? 0) : 0;
}

export function notSaved(cause: unknown): never {
  const { code, message } = StockadeError.from(cause);
  // To E2B's SDKs, a 409 says that the sandbox is paused already.
  const refused = ERROR_TABLE[code].http === 409 ? 'unavailable' : code;
  throw new StockadeError(refused, `The sandbox was not paused. ${message}`, { cause });
}

const isDue = (record: SandboxRecord): boolean => Date.now() >= (storedAtMs(record) ?? Infinity);

/** Stops sandboxes, and puts on disk those with a kernel of their own. A slot is let go only when the synced row no longer names it. */
export class Pauses {
  readonly #parts: SandboxesParts;
  readonly #sandboxes: Sandboxes;
  readonly #safekeeping: Safekeeping;
  readonly #storing = new Semaphore(STORED_AT_ONCE);
  readonly #waiting = new WeakSet<Sandbox>();
  #isClosed = false;

  constructor(parts: SandboxesParts, sandboxes: Sandboxes, safekeeping: Safekeeping) {
    this.#parts = parts;
    this.#safekeeping = safekeeping;
    this.#sandboxes = sandboxes;
  }

  /** What is cut short by this is not a refusal, and the next server stores it. */
  close(): void {
    this.#isClosed = true;
  }

  /** Call it in the sandbox's turn. */
  pause(sandbox: Sandbox, cause: Pause['cause'], keepMemory: boolean): Promise<void> {
    const { worker, storage } = this.#parts;
    const { record } = sandbox;
    const { paused: before, slot } = record;
    const memory = memoryAfter(record, keepMemory);
    const paused = { atMs: Date.now(), cause, memory, lostBecause: before?.lostBecause };
    const toStore = keepMemory && slot && goesToDisk(record, cause) ? storage.newId() : undefined;
    const stored = toStore ?? (keepMemory ? before?.stored : undefined);
    const after = { paused: { ...paused, stored }, slot: keepMemory && !stored ? slot : undefined };
    const deadlineMs = cause === 'request' ? Date.now() : sandbox.deadlineMs;
    const refuse = (error: unknown): never => {
      throw refusal(
        'The sandbox was not paused',
        this.#noteRefusal(sandbox, error, 'is not paused'),
        WAYS_OUT.pause(record.id),
      );
    };
    return this.#holding(stored ?? before?.stored, async () => {
      await withUndo(async (undo) => {
        sandbox.change({ paused: slot ? paused : after.paused, disk: record.disk ?? storage.newId() });
        // Past its deadline it may not run on, whatever fails. The next server finds it frozen, and does this again.
        if (cause !== 'timeout') {
          undo(() => slot && worker.setLife(lifeOf(sandbox)));
          undo(() => sandbox.change({ paused: before }));
        } else undo(() => slot && sandbox.change({ paused: { ...paused, memory: 'kept' } }));
        sandbox.interrupt(pausedError(record));
        if (slot) await worker.setLife(lifeOf(sandbox));
        if (toStore) await storage.checkpoint(record.project, { sandbox: sandbox.ref, memory: toStore }).catch(refuse);
        if (cause === 'request' || cause === 'move') await this.#safekeeping.keep(sandbox, stored).catch(notSaved);
        if (cause === 'timeout') await this.#safekeeping.insist(sandbox, stored);
        await this.#sandboxes.rows.update({ ...record, ...after }, deadlineMs);
      });
      sandbox.deadlineMs = deadlineMs;
      await this.#enter(sandbox, after);
    });
  }

  /** Puts it on disk, in the background, if it is frozen in RAM and its time has come. */
  storeIfDue(sandbox: Sandbox): void {
    if (!isDue(sandbox.record) || this.#waiting.has(sandbox)) return;
    this.#waiting.add(sandbox);
    this.#storing
      .run(() =>
        this.#sandboxes.change(sandbox, async () => !this.#isClosed && isDue(sandbox.record) && this.#store(sandbox)),
      )
      .catch((error) => sandbox.gone ?? this.#parts.log(`${sandbox.record.id} was not put on disk`, error))
      .finally(() => this.#waiting.delete(sandbox));
  }

  /** Leaves nothing of a paused one on its worker. Call it in the sandbox's turn. */
  async evacuate(sandbox: Sandbox, why: string): Promise<void> {
    const { audit, depot } = this.#parts;
    const { record } = sandbox;
    if (!record.paused) throw new StockadeError('conflict', 'The sandbox is not paused');
    if (storedAtMs(record) !== undefined) await this.#store(sandbox);
    await this.#safekeeping.keep(sandbox);
    if (record.slot) {
      const cause = hasDeadline(record) ? 'lost' : record.paused.cause;
      const paused: Pause = { atMs: record.paused.atMs, cause, memory: 'lost', lostBecause: why };
      const message = `The sandbox is paused with only its files, because ${why}`;
      await audit.record(eventOf(record, 'sandbox.pause', undefined, message, { cause, memory: 'lost' }));
      await this.#sandboxes.rows.update({ ...record, paused, slot: undefined });
      await this.#enter(sandbox, { paused, slot: undefined });
    }
    if (record.disk) await depot?.paused.vacate(record.disk);
  }

  #store(sandbox: Sandbox): Promise<void> {
    const { audit, storage } = this.#parts;
    const { record, ref } = sandbox;
    const paused = record.paused as Pause;
    const memory = storage.newId();
    const after = { paused: { ...paused, stored: memory }, slot: undefined };
    return this.#holding(memory, async () => {
      try {
        await storage.requireRoom(record.project, 0);
        await storage.checkpoint(record.project, { sandbox: ref, memory });
        if (paused.cause !== 'idle') await this.#safekeeping.insist(sandbox, memory);
        await this.#sandboxes.rows.update({ ...record, ...after });
      } catch (error) {
        if (this.#isClosed) return;
        const { message } = this.#noteRefusal(sandbox, error, 'stays frozen in RAM');
        sandbox.change({ paused: { ...paused, notStored: message } });
        return this.#sandboxes.rows.update(record);
      }
      const details = { cause: paused.cause, tier: record.policy.tier };
      audit.note(eventOf(record, 'memory.store', undefined, "The paused sandbox's memory is now on disk", details));
      await this.#enter(sandbox, after);
    });
  }

  /** Its row has been written. */
  async #enter(sandbox: Sandbox, after: Pick<SandboxRecord, 'paused' | 'slot'>): Promise<void> {
    const { ref, record } = sandbox;
    const leavesSlot = record.slot && !after.slot;
    sandbox.change(after);
    if (!after.slot) this.#sandboxes.releaseQuota(sandbox);
    await this.#parts.store.sync().finally(() => leavesSlot && this.#sandboxes.halt(ref));
  }

  #noteRefusal({ gone, record }: Sandbox, cause: unknown, outcome: string): StockadeError {
    if (gone) throw gone;
    const error = StockadeError.from(cause);
    this.#parts.audit.note(notStoredEvent(record, `The sandbox ${outcome}`, error));
    return error;
  }

  /** Afterwards the memory is deleted, unless the sandbox names it. */
  #holding(memory: string | undefined, task: () => Promise<void>): Promise<void> {
    const release = this.#parts.storage.hold(memory ? [memory] : []);
    return task().finally(release);
  }
}
