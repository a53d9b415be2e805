import type { Reading, Usage, Worker } from '../worker/seam.ts';
import type { Sandbox } from './sandbox.ts';
import type { Sandboxes } from './sandboxes.ts';
import { Timetable } from './timetable.ts';

export interface Sample extends Pick<Usage, 'cpuMs' | 'memoryBytes' | 'cacheBytes' | 'diskBytes'> {
  atMs: number;
  /** Of the sandbox's processors, since the sample before. */
  cpuPercent: number;
}

const INTERVAL_MS = 5000;
/** With more sandboxes than this each is sampled less often, so that idle ones cost the same however many there are. */
const SAMPLES_PER_ROUND = 50;
const KEPT_SAMPLES = 360;
const FRESH_MS = 1000;

/** Recent use of each sandbox, measured from outside and held in memory. */
export class Metrics {
  /** Set by whoever keeps the bills. */
  onReadings: (readings: Reading[]) => void = () => {};
  /** By when each was last sampled. */
  readonly #running = new Timetable<Sandbox>();
  readonly #worker: Worker;
  readonly #series = new WeakMap<Sandbox, Sample[]>();
  readonly #timer = setInterval(() => this.#round(), INTERVAL_MS).unref();

  constructor(sandboxes: Sandboxes, worker: Worker) {
    this.#worker = worker;
    sandboxes.index.follow((sandbox, exists) => {
      const { paused, purpose } = sandbox.record;
      if (!exists || paused || purpose) this.#running.set(sandbox, undefined);
      else if (!this.#running.has(sandbox)) this.#running.set(sandbox, this.#lastAt(sandbox));
    });
  }

  /** Oldest first. The last is at most a second old. */
  async of(sandbox: Sandbox): Promise<Sample[]> {
    if (sandbox.record.slot && Date.now() - this.#lastAt(sandbox) > FRESH_MS) await this.#sample(sandbox);
    return this.#series.get(sandbox) ?? [];
  }

  /** Like `of`, for a screen: the last may be older, and is left out if it cannot be taken. */
  async recent(sandbox: Sandbox, freshMs: number): Promise<Sample[]> {
    if (!sandbox.record.paused && Date.now() - this.#lastAt(sandbox) > freshMs) await this.of(sandbox).catch(() => {});
    return this.#series.get(sandbox) ?? [];
  }

  /** Resolves once `onReadings` has heard of each running sandbox. */
  readMeters(): Promise<void> {
    return this.#worker.readMeters();
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #round(): Promise<void> {
    const stalest = this.#running.due(Date.now(), SAMPLES_PER_ROUND);
    // A sandbox may end while it waits its turn.
    for (const sandbox of stalest) await this.#sample(sandbox).catch(() => {});
  }

  #lastAt(sandbox: Sandbox): number {
    return this.#series.get(sandbox)?.at(-1)?.atMs ?? 0;
  }

  async #sample(sandbox: Sandbox): Promise<void> {
    const { cpuMs, memoryBytes, cacheBytes, diskBytes } = await this.#worker.usage(sandbox.ref);
    const series = this.#series.get(sandbox) ?? [];
    const atMs = Date.now();
    const last = series.at(-1) ?? { atMs: sandbox.record.startedAtMs, cpuMs: 0 };
    const share = (cpuMs - last.cpuMs) / Math.max(atMs - last.atMs, FRESH_MS) / sandbox.record.limits.cpus;
    const cpuPercent = Math.min(100, Math.max(0, Math.round(share * 1e4) / 100));
    series.push({ atMs, cpuMs, memoryBytes, cacheBytes, diskBytes, cpuPercent });
    if (series.length > KEPT_SAMPLES) series.shift();
    this.#series.set(sandbox, series);
    if (this.#running.has(sandbox)) this.#running.set(sandbox, atMs);
  }
}
