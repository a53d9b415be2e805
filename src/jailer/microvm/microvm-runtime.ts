import * as fs from 'node:fs';
import { release } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { hostPaths } from '../../core/host-paths.ts';
import { sha256 } from '../../core/ids.ts';
import type { RootTerms } from '../../core/microvm-briefing.ts';
import { identify, isAlive } from '../../core/process-identity.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import { openPipes } from '../channel-pipes.ffi.ts';
import { killIf } from '../process.ffi.ts';
import type { SlotLimits, SlotShape } from '../requests.ts';
import { WRITABLE_UNDER_READ_ONLY } from '../root-filesystem.ts';
import type { KernelRuntime, Launch, RuntimeSettings } from '../runtime.ts';
import { installedRuntime, processorFacts } from '../runtime-facts.ts';
import { BootedGuests } from './booted-guests.ts';
import { MonitorClient } from './monitor-client.ts';
import { type MonitorLaunch, startMonitor } from './monitor-container.ts';
import type { Machine, Plan } from './monitor-protocol.ts';

const MIN_MEMORY_BYTES = 256 * MiB;
/** For QEMU with its translated code, the monitor, virtiofsd, and some of the host's cache of the guest's files. */
const HOST_SHARE_BYTES = 288 * MiB;
const MEMORY_FILE = 'machine';

/** The agent as the first process of a QEMU guest. Each one is restored: from a memory, or from a guest that has just booted. */
export class MicrovmRuntime implements KernelRuntime {
  readonly #settings: RuntimeSettings;
  readonly #booted = new BootedGuests(`${hostPaths.tiers}/booted`);
  readonly #saves = new Map<string, AbortController>();
  readonly #cpuFact = processorFacts();

  constructor(settings: RuntimeSettings) {
    this.#settings = settings;
  }

  async start(launch: Launch): Promise<number> {
    const { slot, shape, limits, stage, guestBundle, memory, using } = launch;
    const machine = machineOf(shape);
    const runtime = installedRuntime('microvm');
    const plan: Plan = {
      machine,
      kernel: fs.readdirSync(`${runtime.root}/usr/lib/modules`)[0] as string,
      tscKhz: Math.round(Number(this.#cpuFact('bogomips')) * 500),
      hasVolumes: shape.volumes.length > 0,
    };
    const kvm = machine.emulated ? undefined : using(fs.openSync('/dev/kvm', 'r+'));
    const common = { launch, runtimeRoot: runtime.root, fds: { kvm } };
    // A guest chooses its mitigations as it boots, from what the host's kernel shows it of the processor.
    const key = sha256(
      JSON.stringify([runtime.id, guestBundle, machine.cpus, machine.memoryBytes, this.fingerprint(shape), release()]),
    );
    const memoryIn = using(
      memory
        ? fs.openSync(`${memory}/${MEMORY_FILE}`, 'r')
        : await this.#booted.open(key, (path) => this.#boot(common, { ...plan, hasVolumes: false }, path)),
    );
    fs.writeFileSync(this.#path(slot, 'machine-bytes'), String(machine.memoryBytes));
    const client = this.#client(slot);
    const fds = { kvm, memoryIn, ...this.#openPipes(launch) };
    const pid = await startMonitor({ ...common, client, fds, rootfs: `${stage}/rootfs` });
    const restore = { processes: limits.processes, root: memory ? undefined : rootTerms(shape) };
    await client.ask('start', { ...plan, restore }).catch((error: unknown) => {
      // If the booted guest is at fault, the next start must not meet it again.
      if (!memory) this.#booted.discard(key);
      throw error;
    });
    return pid;
  }

  /** The guest's processes are none of the host's. */
  hostLimits({ cpus, memoryBytes }: SlotLimits): SlotLimits {
    // The host's page tables for the guest's RAM, in QEMU, in virtiofsd and in KVM.
    const tablesBytes = Math.ceil(memoryBytes / 128);
    return { cpus, memoryBytes: memoryBytes + tablesBytes + HOST_SHARE_BYTES, processes: 64 + Math.ceil(cpus) };
  }

  fingerprint(shape: SlotShape): Record<string, string> {
    const { versions } = installedRuntime('microvm');
    return {
      "QEMU's version": versions['qemu-system-x86'] ?? '',
      "virtiofsd's version": versions.virtiofsd ?? '',
      "the guest kernel's version": versions['linux-image-cloud-amd64'] ?? '',
      'the accelerator': shape.machine?.emulated ? 'emulation' : 'KVM',
      'the processor': this.#cpuFact('model name'),
      "the processor's features": this.#cpuFact('flags'),
    };
  }

  async save(slot: string, directory: string): Promise<void> {
    const cancel = new AbortController();
    this.#saves.set(slot, cancel);
    try {
      const memoryBytes = Number(fs.readFileSync(this.#path(slot, 'machine-bytes'), 'utf8'));
      await this.#client(slot).save(`${directory}/${MEMORY_FILE}`, maxStoredBytes(memoryBytes), cancel.signal);
    } finally {
      if (this.#saves.get(slot) === cancel) this.#saves.delete(slot);
    }
  }

  async carryOn(slot: string): Promise<void> {
    this.#saves.get(slot)?.abort();
    await this.#client(slot).ask('carryOn', null);
  }

  forget(slot: string): void {
    this.#saves.get(slot)?.abort();
  }

  /** It borrows the slot's cgroup and ids, and sees nothing else of it. */
  async #boot(common: Omit<MonitorLaunch, 'client'>, plan: Plan, path: string): Promise<void> {
    const { stage, using } = common.launch;
    const client = new MonitorClient(`${stage}/boot`);
    const nothing = (mode: string): number => using(fs.openSync('/dev/null', mode));
    const fds = { ...common.fds, toGuest: nothing('r'), fromGuest: nothing('w'), attention: nothing('r') };
    const monitor = identify(await startMonitor({ ...common, client, fds }));
    await client.ask('start', plan);
    await client.save(path, maxStoredBytes(plan.machine.memoryBytes));
    killIf(monitor.pid, () => isAlive(monitor));
    // Its last thread goes only when QEMU and virtiofsd have, and have given the cgroup their memory back.
    const threads = (): number =>
      tolerating(['ENOENT', 'ESRCH'], () => fs.readdirSync(`/proc/${monitor.pid}/task`).length) ?? 0;
    while (isAlive(monitor) || (identify(monitor.pid).startTicks === monitor.startTicks && threads() > 1))
      await sleep(2);
  }

  /** QEMU takes a descriptor only for the one direction. The monitor holds the others, so no pipe ever ends for QEMU. */
  #openPipes({ slot, using }: Launch): MonitorLaunch['fds'] {
    const paths = this.#settings.paths.pipes(slot);
    const both = openPipes(this.#settings.serverUid, paths, using);
    const { O_RDONLY, O_WRONLY, O_NONBLOCK } = fs.constants;
    const open = (path: string, mode: number): number => using(fs.openSync(path, mode | O_NONBLOCK));
    return {
      ...{ toGuest: open(paths.toGuest, O_RDONLY), toGuestBothWays: both.toGuest },
      ...{ fromGuest: open(paths.fromGuest, O_WRONLY), fromGuestBothWays: both.fromGuest },
      ...{ attention: open(paths.attention, O_RDONLY), attentionBothWays: both.attention },
    };
  }

  #client(slot: string): MonitorClient {
    return new MonitorClient(this.#path(slot, 'monitor'));
  }

  #path(slot: string, name: string): string {
    return `${this.#settings.paths.slots}/${slot}/${name}`;
  }
}

const maxStoredBytes = (memoryBytes: number): number => 1.01 * memoryBytes + 64 * MiB;

function machineOf({ machine }: SlotShape): Machine {
  if (!machine) throw new StockadeError('invalid_argument', 'A microVM needs the size of its machine');
  if (machine.memoryBytes >= MIN_MEMORY_BYTES) return machine;
  throw new StockadeError(
    'invalid_argument',
    `A microVM holds a kernel, and needs at least ${formatBytes(MIN_MEMORY_BYTES)} of memory, not ${formatBytes(machine.memoryBytes)}`,
    { hint: 'Raise "limits.memory" in its policy.' },
  );
}

function rootTerms({ sudo, sharedMemoryBytes, readOnlyRoot, volumes }: SlotShape): RootTerms {
  const mounts = [
    { path: '/', readOnly: readOnlyRoot, setuid: sudo },
    ...(readOnlyRoot ? WRITABLE_UNDER_READ_ONLY : []).map((path) => ({ path, readOnly: false, setuid: sudo })),
    ...volumes.map(({ path, readOnly }) => ({ path, readOnly, setuid: false })),
  ];
  return { sudo, sharedMemoryBytes, mounts };
}
