import type { Tier } from '../core/tiers.ts';

const LOOKS_PER_PERIOD = 4;
/** Of one processor. Timers and garbage collection in a waiting server stay below it, and so does the 3% that a guest's kernel takes to tick. */
const BUSY_SHARE: Record<Tier, number> = { container: 0.01, gvisor: 0.08, microvm: 0.08 };

/** Tells when one sandbox has had no call, no connection and next to no processor time for a while. */
export class IdleWatch {
  readonly #cpuMs: () => number;
  readonly #busyShare: number;
  #look: { atMs: number; cpuMs: number } | undefined;
  #busyAtMs = 0;

  constructor(tier: Tier, cpuMs: () => number) {
    this.#busyShare = BUSY_SHARE[tier];
    this.#cpuMs = cpuMs;
  }

  isIdle(idleMs: number, usedAtMs: number, now: number): boolean {
    const last = this.#look;
    if (last && now - last.atMs < idleMs / LOOKS_PER_PERIOD) return false;
    this.#look = { atMs: now, cpuMs: this.#cpuMs() };
    if (!last || this.#look.cpuMs - last.cpuMs > this.#busyShare * (now - last.atMs)) this.#busyAtMs = now;
    return now - Math.max(this.#busyAtMs, usedAtMs) >= idleMs;
  }

  /** Call when it runs again, so that the time for which it was stopped does not count. */
  restart(): void {
    this.#look = undefined;
  }
}
