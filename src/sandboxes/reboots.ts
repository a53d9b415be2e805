import { StockadeError } from '../core/errors.ts';
import { withUndo } from '../core/undo-stack.ts';
import type { Origin } from './creation.ts';
import { lifeOf, type Sandbox, type SandboxRecord, storedFor } from './sandbox.ts';
import type { Boot, Sandboxes, SandboxesParts } from './sandboxes.ts';
import type { StartCommands } from './start-command.ts';

/** Gives a sandbox new processes, in a new epoch, under the same id and tokens. Call these in its turn, and await `sandbox.reboot` after it. */
export class Reboots {
  readonly #parts: SandboxesParts;
  readonly #sandboxes: Sandboxes;
  readonly #startCommands: StartCommands;

  constructor(parts: SandboxesParts, sandboxes: Sandboxes, startCommands: StartCommands) {
    this.#parts = parts;
    this.#sandboxes = sandboxes;
    this.#startCommands = startCommands;
  }

  /** For a paused one that has no processes. */
  fromFiles(sandbox: Sandbox, actor: string | undefined, boot: Boot): Promise<void> {
    return this.#reboot(sandbox, actor, boot.signal, () =>
      withUndo(async (undo) => {
        const { disk } = sandbox.record;
        this.#sandboxes.takeQuota(sandbox);
        undo(() => this.#sandboxes.releaseQuota(sandbox));
        // One that a backup brought has its files in a layer, and no disk yet.
        await this.#replace(
          sandbox,
          { disk: disk ?? this.#parts.storage.newId() },
          { ...boot, fromDisk: disk !== undefined },
          undefined,
        );
      }),
    );
  }

  /** For a running one, whose files are dropped. Its deadline stays. */
  fromOrigin(sandbox: Sandbox, actor: string | undefined, origin: Origin, signal: AbortSignal): Promise<void> {
    const { record, deadlineMs } = sandbox;
    const change = { ...origin, disk: record.disk && this.#parts.storage.newId() };
    return this.#reboot(sandbox, actor, signal, () =>
      this.#replace(sandbox, change, { timeoutMs: record.limits.lifetimeMs, signal }, deadlineMs),
    );
  }

  /**
   * The wait for its start command is left to `sandbox.reboot`: a guest can draw that out, and must not thereby keep
   * a freeze or a reload from its turn. If it fails the sandbox stays up, since its files are worth more than a clean failure.
   */
  #reboot(
    sandbox: Sandbox,
    actor: string | undefined,
    signal: AbortSignal,
    replace: () => Promise<void>,
  ): Promise<void> {
    const replaced = replace();
    const notReady = (cause: unknown): never => {
      const { code, message } = StockadeError.from(cause);
      throw new StockadeError(code, `The sandbox has booted, but is not ready. ${message}`, { cause });
    };
    const reboot = replaced.then(() => this.#startCommands.run(sandbox, actor, signal).catch(notReady));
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
    const { project, policy, slot, volumes: wanted } = record;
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
    } finally {
      await release();
    }
  }
}
