import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { CAPTURE } from '../../core/host-paths.ts';
import { MiB } from '../../core/units.ts';
import { findCgroupLayout } from '../cgroup-layout.ts';
import type { SlotLimits, SlotShape } from '../requests.ts';
import type { KernelRuntime, Launch, RuntimeSettings } from '../runtime.ts';
import { installedRuntime, processorFacts } from '../runtime-facts.ts';
import { boot } from './boot.ts';
import { calibrateClock, readCheckpoint, writeCheckpoint } from './checkpoint.ts';
import { type Call, callSentry } from './control.ts';
import { CONTAINER_ID } from './guest-spec.ts';
import { membershipsOf } from './processes.ts';

const CALL_TIMEOUT_MS = 60_000;
const MAX_TASKS = 4_000_000;
/** For the sentry and the gofer themselves. */
const SENTRY = { memoryBytes: 64 * MiB, tasks: 256 };

/**
 * The guest's only link. With a prefix of 0 every address is on it. A checkpoint holds no addresses, and cannot be
 * restored unless those of its sockets are there first, which `runsc restore` has no way to arrange.
 */
const LOOPBACK = {
  Name: 'lo',
  Addresses: [
    { Address: '127.0.0.1', PrefixLen: 8 },
    { Address: CAPTURE.ownAddress, PrefixLen: 0 },
    { Address: '::1', PrefixLen: 128 },
  ],
  Routes: [
    { Destination: { IP: '127.0.0.0', Mask: Buffer.of(255, 0, 0, 0).toString('base64') } },
    { Destination: { IP: '::1', Mask: Buffer.alloc(16, 255).toString('base64') } },
  ],
};

/** The agent as the first process of a gVisor kernel: a sentry that runs it, and a gofer that serves it the slot's root. */
export class GvisorRuntime implements KernelRuntime {
  readonly #settings: RuntimeSettings;
  readonly #layout = findCgroupLayout();
  readonly #saves = new Map<string, { cancel: AbortController; pausing: Promise<void> }>();
  readonly #cpuFact = processorFacts();

  constructor(settings: RuntimeSettings) {
    this.#settings = settings;
  }

  /** Gives the gofer's pid: it ends with the sentry, and its root is the guest's. */
  async start(launch: Launch): Promise<number> {
    const { slot, shape, limits, stage, cgroup, memory } = launch;
    const { paths, serverUid } = this.#settings;
    const { cpus, memoryBytes } = shape.machine ?? { ...limits, cpus: Math.ceil(limits.cpus) };
    const [pipes, controlPath] = [paths.pipes(slot), this.#path(slot, 'sock')];
    writeFileSync(this.#path(slot, 'bytes'), String(this.hostLimits(limits).memoryBytes));
    const confinement = {
      runsc: `${installedRuntime('gvisor').root}/usr/bin/runsc`,
      memberships: membershipsOf(this.#layout, cgroup),
      userNamespacePath: `${stage}/userns`,
      cpus,
    };
    return boot({ launch, confinement, memoryBytes, serverUid, pipes, controlPath }, async (signal) => {
      await this.#call(slot, { method: 'Network.CreateLinksAndRoutes', arg: { LoopbackLinks: [LOOPBACK] }, signal });
      if (memory) return readCheckpoint(controlPath, memory, signal);
      await calibrateClock(controlPath, signal);
      await this.#call(slot, { method: 'containerManager.StartRoot', arg: CONTAINER_ID, signal });
    });
  }

  /** On the host, a guest's process is a stub with up to a thread for each processor. Root and the user each have the limit. */
  hostLimits({ cpus, memoryBytes, processes }: SlotLimits): SlotLimits {
    const tasks = (4 + Math.ceil(cpus)) * processes + SENTRY.tasks;
    return { cpus, memoryBytes: memoryBytes + SENTRY.memoryBytes, processes: Math.min(tasks, MAX_TASKS) };
  }

  fingerprint(_shape: SlotShape): Record<string, string> {
    const version = installedRuntime('gvisor').versions.runsc ?? '';
    return { "gVisor's version": version, "the processor's features": this.#cpuFact('flags') };
  }

  async save(slot: string, directory: string): Promise<void> {
    const save = { cancel: new AbortController(), pausing: this.#pause(slot) };
    this.#saves.set(slot, save);
    try {
      await save.pausing;
      const { signal } = save.cancel;
      signal.throwIfAborted();
      const maxBytes = 2 * Number(readFileSync(this.#path(slot, 'bytes'), 'utf8'));
      await writeCheckpoint({ controlPath: this.#path(slot, 'sock'), directory, maxBytes, signal });
    } finally {
      if (this.#saves.get(slot) === save) this.#saves.delete(slot);
    }
  }

  async carryOn(slot: string): Promise<void> {
    const save = this.#saves.get(slot);
    save?.cancel.abort();
    // The sentry serves calls side by side, and a resume must not overtake its pause.
    await save?.pausing.catch(() => {});
    const mark = this.#path(slot, 'paused');
    if (!existsSync(mark)) return;
    rmSync(mark);
    await this.#call(slot, { method: 'containerManager.Resume' });
  }

  forget(slot: string): void {
    this.#saves.get(slot)?.cancel.abort();
  }

  /** The sentry counts its pauses, cannot be asked for the count, and panics at one resume too many. So a file marks it. */
  async #pause(slot: string): Promise<void> {
    const mark = this.#path(slot, 'paused');
    if (existsSync(mark)) return;
    // Made first, so that a full /run cannot leave a pause without its mark.
    writeFileSync(`${mark}.next`, '');
    const pausing = this.#call(slot, { method: 'containerManager.Pause' });
    renameSync(`${mark}.next`, mark);
    await pausing;
  }

  #call(slot: string, call: Call): Promise<void> {
    return callSentry(this.#path(slot, 'sock'), { signal: AbortSignal.timeout(CALL_TIMEOUT_MS), ...call });
  }

  #path(slot: string, kind: 'sock' | 'bytes' | 'paused'): string {
    return `${this.#settings.paths.slots}/${slot}/sentry.${kind}`;
  }
}
