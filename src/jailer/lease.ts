import { bootClockMs } from '../core/boot-clock.ts';
import { StockadeError } from '../core/errors.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';
import type { JailerReplies, JailerRequest } from './requests.ts';

/** A timer set for the lease's end would be late after a suspension. */
const CHECK_MS = 50;

/** How long a cluster lets this machine's sandboxes run. A single server never asks for one, and its sandboxes need none. */
export class Lease {
  readonly #path: string;
  /** By the boot clock. */
  #untilMs: number | undefined;
  #wasLapsed = false;
  #observer: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(runDir: string) {
    this.#path = `${runDir}/lease.json`;
    this.#untilMs = readJsonFile<number>(this.#path);
  }

  get hasLapsed(): boolean {
    return this.#untilMs !== undefined && bootClockMs() >= this.#untilMs;
  }

  /** Tells when it lapses, and when it holds again. */
  onChange(observer: () => void): void {
    this.#observer = observer;
    this.#check();
  }

  renew({ untilMs, reconciled }: JailerRequest<'lease'>): JailerReplies['lease'] {
    this.#untilMs ??= 0;
    this.#check();
    // Its sandboxes may have been given up meanwhile, and started elsewhere.
    if (reconciled || !this.#wasLapsed) {
      writeJsonFile(this.#path, untilMs);
      this.#untilMs = untilMs;
    }
    this.#check();
    return { holds: !this.hasLapsed };
  }

  /** For what would start a sandbox. */
  require(): void {
    if (this.hasLapsed) throw new StockadeError('conflict', "This worker's lease has lapsed", { hint: 'Try again.' });
  }

  #check(): void {
    if (this.#untilMs !== undefined) this.#timer ??= setInterval(() => this.#check(), CHECK_MS);
    const { hasLapsed } = this;
    if (hasLapsed === this.#wasLapsed) return;
    this.#wasLapsed = hasLapsed;
    this.#observer?.();
  }
}
