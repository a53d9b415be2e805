import type { HostSettings } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';
import { requireTier } from '../core/tier-runtimes.ts';
import { enforce } from '../policy/decide.ts';
import type { BootRequest } from './boots.ts';
import { type Capacity, ENTRY_MEMORY_BYTES } from './capacity.ts';
import type { Gates, SandboxGate } from './gates.ts';
import type { Holdings, HoldingsParts } from './holdings.ts';
import type { Pool } from './pool.ts';
import type { SandboxSpec, Started, StartRequest } from './seam.ts';
import { shapeOf, slotLimits } from './shape.ts';
import type { Slot } from './slot.ts';

export interface WorkerParts extends HoldingsParts {
  settings: HostSettings;
  capacity: Capacity;
  holdings: Holdings;
  gates: Gates;
  pool: Pool;
}

/** Gives new sandboxes their slots: warm, booted or restored. */
export class Starts {
  readonly #parts: WorkerParts;
  #starting = 0;

  constructor(parts: WorkerParts) {
    this.#parts = parts;
  }

  async start(request: StartRequest): Promise<Started> {
    const { settings, boots, pool, log } = this.#parts;
    const { policy, limits, memory } = request;
    enforce(policy, { type: 'use', limits });
    requireTier(policy.tier, settings);
    const shape = shapeOf(request, policy, limits, settings);
    const disk = request.fromDisk ? request.disk : undefined;
    const boot = { shape, limits: slotLimits(limits), spare: false, disk, memory };
    // A warm slot has its memory already.
    const bytes = memory && !pool.has(boot) ? await boots.weigh(boot) : ENTRY_MEMORY_BYTES[policy.tier];
    this.#requireRoom(bytes);
    this.#starting++;
    try {
      const warm = disk ? undefined : pool.take(boot, request);
      const taken = await (warm &&
        this.#assign(warm, this.#openGate(warm, request), request).catch((error) =>
          log('a warm slot had failed', error),
        ));
      return taken || (await boots.inTurn(bytes, () => this.#startCold(boot, request)));
    } finally {
      this.#starting--;
    }
  }

  #requireRoom(bytes: number): void {
    const { capacity, holdings } = this.#parts;
    const shortage = capacity.shortage({ sandboxes: holdings.size + this.#starting, bytes });
    if (shortage)
      throw new StockadeError('exhausted', `The host is full: ${shortage}`, {
        hint: 'Kill a sandbox, or try again later.',
      });
  }

  /** Processes that carry on may use the gate as soon as the channel is up. */
  async #startCold(boot: BootRequest, request: StartRequest): Promise<Started> {
    let gate: SandboxGate | undefined;
    try {
      const slot = await this.#parts.boots.boot(boot, (made) => (gate = this.#openGate(made, request)));
      const started = await this.#assign(slot, gate as SandboxGate, request);
      // Its first client would otherwise wait for all of Chromium's start.
      if (!request.workbench && slot.services.includes('browser')) slot.warm(['browser']).catch(() => {});
      return started;
    } catch (error) {
      gate?.close();
      throw error;
    }
  }

  #openGate(slot: Slot, request: StartRequest): SandboxGate {
    return this.#parts.gates.open(specOf(request, Date.now()), slot, { restored: request.memory !== undefined });
  }

  async #assign(slot: Slot, gate: SandboxGate, request: StartRequest): Promise<Started> {
    const { holdings, boots } = this.#parts;
    const startedAtMs = Date.now();
    const spec = specOf(request, startedAtMs);
    try {
      await Promise.all([holdings.claim(slot, spec), slot.bind(request.env, spec.id), gate.configureGuest()]);
      if (slot.channel.closed) throw new StockadeError('sandbox_gone', 'Its agent ended');
    } catch (cause) {
      gate.close();
      void boots.discard(slot);
      throw new StockadeError('unavailable', `The sandbox did not start: ${StockadeError.from(cause).message}`, {
        cause,
      });
    }
    holdings.hold(spec, slot, gate);
    return { slot: slot.id, startedAtMs };
  }
}

function specOf({ env: _, fromDisk: __, memory: ___, timeoutMs, ...terms }: StartRequest, atMs: number): SandboxSpec {
  return { ...terms, deadlineMs: atMs + timeoutMs, paused: false };
}
