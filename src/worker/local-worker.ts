import { availableParallelism } from 'node:os';
import type { Duplex } from 'node:stream';
import type { HostSettings } from '../config/config.ts';
import { StockadeError, tolerating } from '../core/errors.ts';
import { type InstancePaths, instancePaths } from '../core/host-paths.ts';
import type { SandboxId } from '../core/ids.ts';
import type { Stored } from '../core/image.ts';
import type { Logger } from '../core/logger.ts';
import { Semaphore } from '../core/semaphore.ts';
import { MiB } from '../core/units.ts';
import { findCgroupLayout, groupOf } from '../jailer/cgroup-layout.ts';
import { CgroupMeter } from '../jailer/cgroup-meter.ts';
import { JailerClient } from '../jailer/client.ts';
import type { Intervention, SlotShape } from '../jailer/requests.ts';
import { enforce } from '../policy/decide.ts';
import type { GateSettings } from '../policy/gate-settings.ts';
import type { Limits } from '../policy/policy.ts';
import { Capacity } from './capacity.ts';
import { Gates, type SandboxGate } from './gates.ts';
import { IdleWatch } from './idle-watch.ts';
import { type Inspection, inspectSlot } from './inspection.ts';
import { Pool } from './pool.ts';
import {
  type CaptureSource,
  type Checkpointed,
  type CheckpointRequest,
  type Control,
  type Ending,
  type Life,
  type PoolSpec,
  type Reading,
  type SandboxRef,
  type SandboxSpec,
  type Started,
  type StartRequest,
  type Strain,
  type Terms,
  TIMED_OUT,
  type Usage,
  type Worker,
  type WorkerStatus,
} from './seam.ts';
import { shapeOf, slotLimits } from './shape.ts';
import { Slot } from './slot.ts';

const PATROL_INTERVAL_MS = 200;

const EVICTIONS: Record<Intervention['resource'], Ending> = {
  disk: { reason: 'host-disk', detail: "it was filling the host's disk past the reserve (host.reserve.disk)" },
  memory: {
    reason: 'host-memory',
    detail: 'it held the most memory when all sandboxes together were at their limit (host.memory)',
  },
};

interface Held {
  spec: SandboxSpec;
  slot: Slot;
  gate: SandboxGate;
  sheddings: number;
  idle: IdleWatch;
}

const keyOf = ({ id, epoch }: SandboxRef): string => `${id}.${epoch}`;
const isStill = ({ frozen, paused }: SandboxSpec): boolean => frozen || paused;
/** Nothing passes the gate of a sandbox that is not running. */
const gateTerms = (spec: SandboxSpec): SandboxSpec => ({ ...spec, frozen: isStill(spec) });

/** This machine's sandboxes. */
export class LocalWorker implements Worker {
  readonly #instance: string;
  readonly #paths: InstancePaths;
  readonly #control: Control;
  readonly #log: Logger;
  readonly #jailer: JailerClient;
  readonly #meter = new CgroupMeter(findCgroupLayout());
  readonly #capacity: Capacity;
  readonly #settings: HostSettings;
  readonly #pool: Pool;
  readonly #gates: Gates;
  /** More boots at once would only make each slower. A boot waits on the disk for part of its time. */
  readonly #boots = new Semaphore(2 * availableParallelism());
  readonly #held = new Map<string, Held>();
  readonly #patrol = setInterval(() => this.#makeRound(), PATROL_INTERVAL_MS).unref();
  #starting = 0;
  #booting = 0;

  constructor(instance: string, settings: HostSettings, control: Control, log: Logger) {
    this.#instance = instance;
    this.#paths = instancePaths(instance);
    this.#control = control;
    this.#log = log;
    this.#jailer = new JailerClient(this.#paths.jailerSocket, (intervention) => this.#onIntervention(intervention));
    this.#gates = new Gates(control, log);
    this.#capacity = new Capacity(settings, this.#meter, instance);
    this.#settings = settings;
    this.#pool = new Pool(
      {
        shapeOf: ({ image, policy, limits }) => shapeOf({ image, volumes: [] }, policy, limits, settings),
        // A warm slot never takes the last of the room.
        hasRoom: () =>
          !this.#capacity.shortage({ sandboxes: this.#held.size + this.#pool.size, booting: this.#booting + 1 }),
        boot: (shape, limits) => this.#boot(shape, limits, { spare: true }),
        discard: (slot) => this.#discard(slot),
      },
      log,
    );
  }

  async recover(sandboxes: (SandboxSpec & { slot: string })[]): Promise<SandboxId[]> {
    await this.#jailer.call('budget', {
      memoryBytes: this.#capacity.budgetBytes,
      reserveDiskBytes: this.#settings.reserve.diskBytes,
    });
    // The last server may have left a slot half made.
    await this.#jailer.call('settle', null);
    const bySlot = new Map(sandboxes.map((sandbox) => [sandbox.slot, sandbox]));
    for (const { slot, alive } of await this.#jailer.call('list', null)) {
      const spec = bySlot.get(slot);
      const isOverdue = Date.now() >= (spec?.deadlineMs ?? Infinity);
      if (alive && spec && (spec.pauseAtDeadline || !isOverdue)) {
        const found = new Slot(slot, spec.policy.tier, this.#paths);
        const taken = { ...spec, paused: spec.paused || isOverdue };
        const held = this.#hold(taken, found, this.#gates.open(gateTerms(taken), found));
        await this.#apply(held);
        // The config may have changed while no server ran.
        void held.gate.refreshGuest();
      } else await this.#jailer.call('destroy', { slot });
    }
    return [...this.#held.values()].map(({ spec }) => spec.id);
  }

  setPools(pools: PoolSpec[]): Promise<void> {
    return this.#pool.configure(pools);
  }

  async start(spec: StartRequest): Promise<Started> {
    enforce(spec.policy, { type: 'use', limits: spec.limits });
    const shortage = this.#capacity.shortage({ sandboxes: this.#held.size + this.#starting, booting: this.#booting });
    if (shortage)
      throw new StockadeError('exhausted', `The host is full: ${shortage}`, {
        hint: 'Kill a sandbox, or try again later.',
      });
    const shape = shapeOf(spec, spec.policy, spec.limits, this.#settings);
    this.#starting++;
    try {
      const disk = spec.fromDisk ? spec.disk : undefined;
      const warm = disk ? undefined : this.#pool.take(shape);
      const taken = await (warm &&
        this.#assign(warm, spec).catch((error) => this.#log('a warm slot had failed', error)));
      if (taken) return taken;
      return await this.#whileBooting(async () => this.#assign(await this.#boot(shape, spec.limits, { disk }), spec));
    } finally {
      this.#starting--;
    }
  }

  async setLife({ deadlineMs, pauseAtDeadline, paused, disk, ...ref }: SandboxRef & Life): Promise<void> {
    const held = this.#find(ref);
    const wasPaused = held.spec.paused;
    held.spec = { ...held.spec, deadlineMs, pauseAtDeadline, paused, disk };
    if (paused !== wasPaused) held.gate.setTerms(gateTerms(held.spec));
    await this.#apply(held);
    if (paused !== wasPaused && this.#held.has(keyOf(ref))) void this.#report([held]);
    if (paused) await this.#jailer.call('rest', { slot: held.slot.id });
    // Its policy may have changed while it slept.
    else if (wasPaused) await held.gate.refreshGuest();
  }

  async setTerms({ policy, network, frozen, ...ref }: SandboxRef & Terms): Promise<void> {
    const held = this.#find(ref);
    const wasFrozen = held.spec.frozen;
    held.spec = { ...held.spec, policy, network, frozen };
    held.gate.setTerms(gateTerms(held.spec));
    if (frozen !== wasFrozen) await this.#apply(held);
    await held.gate.refreshGuest();
  }

  async setGate(settings: GateSettings): Promise<void> {
    this.#gates.configure(settings);
    await Promise.all(
      [...this.#held.values()].map(({ gate, spec }) => {
        gate.setTerms(gateTerms(spec));
        return gate.refreshGuest();
      }),
    );
  }

  async stop(ref: SandboxRef): Promise<void> {
    const held = this.#held.get(keyOf(ref));
    if (!held) return this.#refuseOtherEpoch(ref);
    this.#held.delete(keyOf(ref));
    void this.#report([held], 'ended');
    held.gate.close();
    await this.#destroy(held.slot);
  }

  async usage(ref: SandboxRef): Promise<Usage> {
    const { id: slot } = this.#find(ref).slot;
    const group = groupOf(this.#instance, slot);
    const { usedBytes: memoryBytes, cacheBytes } = this.#meter.memory(group);
    const kernel = {
      cpuMs: this.#meter.cpuMs(group),
      memoryBytes,
      cacheBytes,
      peakMemoryBytes: this.#meter.peakMemoryBytes(group),
    };
    const disk = await this.#jailer.call('disk', { slot });
    return { ...kernel, diskBytes: disk.usedBytes, diskFull: disk.freeBytes < 2 * MiB || disk.freeFiles === 0 };
  }

  async strain(ref: SandboxRef): Promise<Strain> {
    const { slot, sheddings } = this.#find(ref);
    const group = groupOf(this.#instance, slot.id);
    return { memoryKills: this.#meter.memoryKills(group), refusedForks: this.#meter.refusedForks(group), sheddings };
  }

  async inspect(ref: SandboxRef): Promise<Inspection> {
    const { id: slot } = this.#find(ref).slot;
    const { usedBytes, freeBytes } = await this.#jailer.call('disk', { slot });
    return inspectSlot(this.#instance, slot, usedBytes + freeBytes, this.#capacity.budgetBytes);
  }

  readMeters(): Promise<void> {
    return this.#report([...this.#held.values()].filter(({ spec }) => !spec.paused));
  }

  async status(): Promise<WorkerStatus> {
    return { sandboxes: this.#held.size, pools: this.#pool.status() };
  }

  async capture({ source, layer }: { source: CaptureSource; layer: string }): Promise<{ bytes: number }> {
    const named = 'sandbox' in source ? { slot: this.#find(source.sandbox).slot.id } : source;
    return this.#jailer.call('capture', { source: named, layer });
  }

  async checkpoint(_: CheckpointRequest): Promise<Checkpointed> {
    throw new StockadeError('unsupported', 'This version cannot store memory');
  }

  createVolume(volume: { id: string; diskBytes: number }): Promise<void> {
    return this.#jailer.call('createVolume', volume);
  }

  stored(only: string[] | null): Promise<Stored[]> {
    return this.#jailer.call('stored', only);
  }

  remove(id: string): Promise<void> {
    return this.#jailer.call('remove', { id });
  }

  async open(ref: SandboxRef): Promise<Duplex> {
    this.#pool.noteRequest();
    return this.#find(ref).slot.channel.open();
  }

  async dial({ port, ...ref }: SandboxRef & { port: number }): Promise<Duplex> {
    return this.#find(ref).slot.channel.dial(port);
  }

  async take({ connection, ...ref }: SandboxRef & { connection: number }): Promise<Duplex> {
    return this.#find(ref).gate.take(connection);
  }

  async shutGates(): Promise<void> {
    for (const { gate } of this.#held.values()) gate.close();
  }

  async close(): Promise<void> {
    clearInterval(this.#patrol);
    await this.#pool.configure([]);
    for (const { slot } of this.#held.values()) slot.channel.close();
    await this.#jailer.call('settle', null);
    await this.#jailer.close();
  }

  async #whileBooting<T>(task: () => Promise<T>): Promise<T> {
    this.#booting++;
    try {
      return await this.#boots.run(task);
    } finally {
      this.#booting--;
      this.#capacity.invalidate();
    }
  }

  async #boot(
    shape: SlotShape,
    limits: Limits,
    { spare = false, disk }: { spare?: boolean; disk?: string },
  ): Promise<Slot> {
    const { slot } = await this.#jailer.call('create', { shape, limits: slotLimits(limits), spare, disk });
    const booted = new Slot(slot, shape.tier, this.#paths);
    await booted.greet().catch((cause: unknown) => {
      this.#discard(booted);
      throw new StockadeError(
        'unavailable',
        `The sandbox's agent did not start: ${StockadeError.from(cause).message}`,
        { cause },
      );
    });
    return booted;
  }

  async #assign(slot: Slot, { env, timeoutMs, fromDisk: _, memory: __, ...terms }: StartRequest): Promise<Started> {
    const startedAtMs = Date.now();
    const spec = { ...terms, deadlineMs: startedAtMs + timeoutMs, paused: false };
    const gate = this.#gates.open(spec, slot);
    try {
      await Promise.all([this.#claim(slot.id, spec), slot.bind(env), gate.configureGuest()]);
      if (slot.channel.closed) throw new StockadeError('sandbox_gone', 'Its agent ended');
    } catch (cause) {
      this.#discard(slot);
      throw new StockadeError('unavailable', `The sandbox did not start: ${StockadeError.from(cause).message}`, {
        cause,
      });
    }
    this.#hold(spec, slot, gate);
    return { slot: slot.id, startedAtMs };
  }

  #claim(slot: string, spec: SandboxSpec): Promise<void> {
    const { limits, deadlineMs, pauseAtDeadline: freezeAtDeadline, disk: keepAs } = spec;
    return this.#jailer.call('claim', {
      slot,
      limits: slotLimits(limits),
      deadlineMs,
      freezeAtDeadline,
      frozen: isStill(spec),
      keepAs,
    });
  }

  #hold(spec: SandboxSpec, slot: Slot, gate: SandboxGate): Held {
    const idle = new IdleWatch(() => this.#meter.cpuMs(groupOf(this.#instance, slot.id)));
    const held = { spec, slot, gate, sheddings: 0, idle };
    this.#held.set(keyOf(spec), held);
    void this.#report([held]);
    slot.onFault = (fault): void => this.#end(held, fault);
    return held;
  }

  /** A frozen agent accepts no connection, so one that was frozen under the last server is attached when it thaws. */
  async #apply({ slot, spec, idle }: Held): Promise<void> {
    await this.#claim(slot.id, spec);
    if (isStill(spec)) idle.restart();
    else slot.channel.attach();
  }

  async #destroy({ id, channel }: Slot): Promise<void> {
    channel.close();
    await this.#jailer.call('destroy', { slot: id });
  }

  #discard(slot: Slot): void {
    this.#destroy(slot).catch((error) => this.#log(`slot ${slot.id} was not destroyed`, error));
  }

  async #report(all: Held[], state?: 'ended'): Promise<void> {
    const read = ({ spec: { id, epoch, payer, limits, paused }, slot }: Held): Reading => ({
      ...{ id, epoch, ...payer },
      atMs: Date.now(),
      cpuMs: tolerating(['ENOENT', 'ENODEV'], () => this.#meter.cpuMs(groupOf(this.#instance, slot.id))),
      memoryBytes: limits.memoryBytes,
      state: state ?? (paused ? 'paused' : 'running'),
    });
    try {
      await this.#control.used(all.map(read));
    } catch (error) {
      this.#log('the time of a sandbox was not reported', error);
    }
  }

  #end(held: Held, ending: Ending): void {
    const { spec, slot, gate } = held;
    const { id, epoch } = spec;
    if (!this.#held.delete(keyOf(spec))) return;
    void this.#report([held], 'ended');
    gate.close();
    this.#discard(slot);
    this.#control
      .ended({ id, epoch, ...ending })
      .catch((error) => this.#log(`the end of ${id} was not reported`, error));
  }

  #find(ref: SandboxRef): Held {
    const held = this.#held.get(keyOf(ref));
    if (held) return held;
    this.#refuseOtherEpoch(ref);
    throw new StockadeError('sandbox_gone', 'The sandbox was not found');
  }

  #refuseOtherEpoch({ id, epoch }: SandboxRef): void {
    const other = [...this.#held.values()].find(({ spec }) => spec.id === id);
    if (other)
      throw new StockadeError('denied', `The call is for epoch ${epoch} of ${id}, which is in ${other.spec.epoch}`);
  }

  #makeRound(): void {
    const now = Date.now();
    for (const held of this.#held.values()) {
      if (now >= (held.spec.deadlineMs ?? Infinity)) this.#expire(held);
      else this.#watch(held, now);
    }
  }

  #expire(held: Held): void {
    const { id, epoch, pauseAtDeadline, disk } = held.spec;
    if (!pauseAtDeadline) this.#end(held, TIMED_OUT);
    else
      this.setLife({ id, epoch, pauseAtDeadline, disk, deadlineMs: null, paused: true })
        .finally(() => this.#control.expired({ id, epoch }))
        .catch((error) => this.#log(`${id} was not paused at its deadline`, error));
  }

  #watch({ spec, slot: { channel }, idle }: Held, now: number): void {
    const { id, epoch, policy } = spec;
    channel.checkForFlood();
    if (policy.idleMs === undefined || isStill(spec)) return;
    // The jailer may have taken its group away a moment ago.
    if (!tolerating(['ENOENT', 'ENODEV'], () => idle.isIdle(policy.idleMs as number, channel.usedAtMs, now))) return;
    this.#control.idle({ id, epoch }).catch((error) => this.#log(`${id} is idle, and was not paused`, error));
  }

  #onIntervention({ slot, resource, ends }: Intervention): void {
    const held = [...this.#held.values()].find((candidate) => candidate.slot.id === slot);
    if (held && ends) this.#end(held, EVICTIONS[resource]);
    else if (held) held.sheddings++;
  }
}
