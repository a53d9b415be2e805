import type { Memory } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { withUndo } from '../core/undo-stack.ts';
import type { Start } from './origins.ts';
import { firstEpochOf, lifeOf, type Sandbox, type SandboxRecord, storedFor } from './sandbox.ts';
import type { Boot, Sandboxes, SandboxesParts } from './sandboxes.ts';
import type { StartCommands } from './start-command.ts';

/** What changes when a sandbox's processes are replaced, by those of a memory or by a boot. */
function anew({ session }: SandboxRecord, memory?: Memory): Partial<SandboxRecord> {
  return {
    firstEpoch: undefined,
    carriesOn: memory && true,
    session: session && { ...session, formerHashes: memory?.tokenHashes },
  };
}

/** Gives a sandbox a new slot, in a new epoch, under the same id and tokens. Call these in its turn, and await `sandbox.reboot` after it. */
export class Reboots {
  readonly #parts: SandboxesParts;
  readonly #sandboxes: Sandboxes;
  readonly #startCommands: StartCommands;

  constructor(parts: SandboxesParts, sandboxes: Sandboxes, startCommands: StartCommands) {
    this.#parts = parts;
    this.#sandboxes = sandboxes;
    this.#startCommands = startCommands;
  }

  /** For a paused one that has no slot. Any memory that it has on disk is let go. */
  fromFiles(sandbox: Sandbox, actor: string | undefined, boot: Boot, keptDeadlineMs?: number): Promise<void> {
    const { record } = sandbox;
    // One that a backup brought has its files in a layer, and no disk yet.
    const change = { ...anew(record), disk: record.disk ?? this.#parts.storage.newId() };
    const replaced = this.#wake(sandbox, change, { ...boot, fromDisk: record.disk !== undefined }, keptDeadlineMs);
    return this.#untilReady(sandbox, replaced, () => this.#startCommands.run(sandbox, actor, boot.signal));
  }

  /** For one whose memory is on disk. Its processes carry on. */
  fromDisk(sandbox: Sandbox, boot: Boot, keptDeadlineMs: number | undefined): Promise<void> {
    const { record } = sandbox;
    const restore = { ...boot, fromDisk: true, memory: record.paused?.stored };
    return this.#untilReady(
      sandbox,
      this.#wake(sandbox, { firstEpoch: firstEpochOf(record) }, restore, keptDeadlineMs),
    );
  }

  /** For a running one, whose files and processes are dropped. Its deadline stays. */
  fromOrigin(
    sandbox: Sandbox,
    actor: string | undefined,
    { memory, ...origin }: Start,
    signal: AbortSignal,
  ): Promise<void> {
    const { record, deadlineMs } = sandbox;
    const change = { ...origin, ...anew(record, memory), disk: record.disk && this.#parts.storage.newId() };
    const boot = { timeoutMs: record.limits.lifetimeMs, signal, memory: memory?.id };
    const start = memory ? undefined : () => this.#startCommands.run(sandbox, actor, signal);
    return this.#untilReady(sandbox, this.#replace(sandbox, change, boot, deadlineMs), start);
  }

  #wake(
    sandbox: Sandbox,
    change: Partial<SandboxRecord>,
    boot: Boot,
    keptDeadlineMs: number | undefined,
  ): Promise<void> {
    return withUndo(async (undo) => {
      this.#sandboxes.takeQuota(sandbox);
      undo(() => this.#sandboxes.releaseQuota(sandbox));
      await this.#replace(sandbox, change, boot, keptDeadlineMs);
    });
  }

  /**
   * The wait for its start command is left to `sandbox.reboot`: a guest can draw that out, and must not thereby keep
   * a freeze or a reload from its turn. If it fails the sandbox stays up, since its files are worth more than a clean failure.
   */
  #untilReady(sandbox: Sandbox, replaced: Promise<void>, start?: () => Promise<void>): Promise<void> {
    this.#sandboxes.expect(sandbox.record.id, replaced);
    const notReady = (cause: unknown): never => {
      const { code, message } = StockadeError.from(cause);
      throw new StockadeError(code, `The sandbox has booted, but is not ready. ${message}`, { cause });
    };
    const reboot = replaced.then(() => start?.().catch(notReady));
    const over = (): void => void (sandbox.reboot === reboot && (sandbox.reboot = undefined));
    sandbox.reboot = reboot;
    reboot.then(over, over);
    return replaced;
  }

  /** The row is the switch: until it is written the old epoch is the sandbox, and a crash leaves that. */
  async #replace(
    sandbox: Sandbox,
    change: Partial<SandboxRecord>,
    boot: Boot,
    keptDeadlineMs: number | undefined,
  ): Promise<void> {
    const { storage, store, worker } = this.#parts;
    const { record, ref: former } = sandbox;
    const { project, policy, slot, paused, volumes: wanted } = record;
    const volumes = wanted.length > 0 ? this.#sandboxes.mountsFor({ project, policy, wanted }) : [];
    const draft = { ...record, ...change, volumes, paused: undefined, epoch: record.epoch + 1 };
    const release = storage.hold([...storedFor(record), ...storedFor(draft)]);
    try {
      await withUndo(async (undo) => {
        const started = await this.#sandboxes.boot(draft, boot);
        undo(() => this.#sandboxes.halt({ id: draft.id, epoch: draft.epoch }));
        const next = { ...draft, ...started, ...(keptDeadlineMs && { startedAtMs: record.startedAtMs }) };
        const deadlineMs = keptDeadlineMs ?? started.startedAtMs + boot.timeoutMs;
        if (keptDeadlineMs) await worker.setLife(lifeOf({ record: next, deadlineMs }));
        await this.#sandboxes.rows.update(next, deadlineMs);
        if (sandbox.gone) throw sandbox.gone;
        sandbox.interrupt(new StockadeError('sandbox_gone', 'The sandbox was reset'));
        sandbox.deadlineMs = deadlineMs;
        sandbox.change(next);
      });
      // If it has ended meanwhile, the worker knows only the new epoch, and refuses the old.
      if (slot) await this.#sandboxes.halt(former).catch((error) => error.code === 'denied' || Promise.reject(error));
      if (slot && record.disk) await store.sync();
      if (paused?.stored) this.#spend(paused.stored);
    } finally {
      await release();
    }
  }

  /** No resume waits for this. Until the sync, a power cut could bring back the row that names the memory. */
  #spend(memory: string): void {
    const { log, storage, store } = this.#parts;
    const release = storage.hold([memory]);
    store.sync().then(release, (error) => log('a spent memory is left for the next sweep', error));
  }
}
