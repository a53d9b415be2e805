import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { type BytesKind, bytesFrame } from '../core/frames.ts';
import { formatDuration } from '../core/units.ts';
import { describeExit, followKept, type KeptEnd, lossOf, signalTree } from '../sandboxes/kept-command.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { Version } from './deployment-record.ts';
import { checkHealth } from './health.ts';
import type { HostedDeployment } from './hosted-deployment.ts';
import type { DeploymentParts, Watcher } from './parts.ts';

const FAILURES_IN_A_ROW = 3;
const MAX_RETRY_MS = 1000;
/** How long the command has to act on SIGTERM. */
const GRACE_MS = 5000;
const LOOK_MS = 250;
const TAIL_BYTES = 4000;

/** A sandbox, for the length of one request. */
export interface Lease {
  sandbox: Sandbox;
  port: number;
  release(): void;
}

/** One version in one sandbox, from the start of its command to the sandbox's end. */
export class Instance {
  readonly sandbox: Sandbox;
  readonly version: Version;
  readonly startedAtMs = Date.now();
  /** Why it can serve no more. */
  death: string | undefined;
  readonly #parts: DeploymentParts;
  readonly #deployment: HostedDeployment;
  readonly #over = new AbortController();
  #onFrame: Watcher['onFrame'];
  #pid: number | undefined;
  #taken: number;
  #tail = Buffer.alloc(0);
  #leases = 0;
  #idleClock: NodeJS.Timeout | undefined;
  #isRetiring = false;

  constructor(
    parts: DeploymentParts,
    deployment: HostedDeployment,
    version: Version,
    sandbox: Sandbox,
    onFrame?: Watcher['onFrame'],
  ) {
    this.#parts = parts;
    this.#deployment = deployment;
    this.#onFrame = onFrame;
    this.#taken = deployment.log.takenFrom(sandbox.record.id);
    this.version = version;
    this.sandbox = sandbox;
    sandbox.onEnd(() => deployment.changed());
    sandbox.onTerms(() => {
      this.#idleClock?.refresh();
      deployment.changed();
    });
    deployment.log.follow(parts.notices, sandbox, (frame) => this.#onFrame?.(frame));
    this.#dieOf(this.#follow());
  }

  get lastOutput(): string {
    return this.#tail.toString().trim();
  }

  /** Gives what is wrong, if it dies or its time runs out first. */
  async untilHealthy(signal: AbortSignal): Promise<string | undefined> {
    const { sandbox, version } = this;
    const { startTimeoutMs } = version.health;
    const left = (): number => this.startedAtMs + startTimeoutMs - Date.now();
    for (;;) {
      const checking = checkHealth(this.#parts.guests, sandbox, version, Math.max(left(), MAX_RETRY_MS));
      const failure = await this.#deployment.race(checking, () => this.death ?? sandbox.frozen, signal);
      if (sandbox.frozen !== undefined) return `Its sandbox was frozen because ${sandbox.frozen}`;
      if (this.death !== undefined || failure === undefined) return this.death;
      if (left() <= 0) return `It was not healthy within ${formatDuration(startTimeoutMs)}: ${failure}`;
      // So a slow start is late by a tenth at most.
      await sleep(Math.min(10 + (startTimeoutMs - left()) / 10, MAX_RETRY_MS), undefined, { signal });
    }
  }

  /** Call when requests begin to come to it. */
  serve(): void {
    const { idleMs } = this.version;
    this.#onFrame = undefined;
    this.#deployment.log.mark(this.sandbox.record.id, this.#taken);
    if (idleMs > 0) this.#idleClock = setTimeout(() => this.#doze(), idleMs).unref();
    this.#dieOf(this.#untilUnhealthy());
  }

  /** Undefined if it proves to be dead. */
  async lease(): Promise<Lease | undefined> {
    const { sandbox } = this;
    let isHeld = true;
    const release = (): void => {
      if (!isHeld) return;
      isHeld = false;
      this.#idleClock?.refresh();
      if (--this.#leases === 0 && this.#isRetiring) this.#deployment.changed();
    };
    this.#leases++;
    try {
      // Others wait for the same wake, so no client's hang-up may cut it short.
      await this.#parts.lives.wakeIfIdle({ sandbox, actor: undefined, signal: this.#over.signal });
      return { sandbox, port: this.version.port, release };
    } catch (cause) {
      release();
      const { code, message } = StockadeError.from(cause);
      const why = lossOf(sandbox) ?? (code === 'memory_unusable' ? `It could not be woken: ${message}` : undefined);
      if (why === undefined) throw cause;
      this.#die(why);
      return undefined;
    }
  }

  /** Its open requests get until `cut` fires, and then its command gets SIGTERM. */
  async drain(cut: AbortSignal): Promise<void> {
    const { sandbox } = this;
    const isOver = () => this.death ?? sandbox.frozen;
    const until = (holds: () => unknown, signal: AbortSignal) => this.#deployment.until(holds, signal).catch(() => {});
    this.#isRetiring = true;
    await until(() => this.#leases === 0 || isOver(), cut);
    if (isOver()) return;
    const visit = { sandbox, actor: undefined, signal: AbortSignal.timeout(GRACE_MS) };
    const { guests } = this.#parts;
    void signalTree(guests, visit, { process: { tag: this.#deployment.record.id }, signal: 'SIGTERM' });
    await until(isOver, visit.signal);
    if (this.#pid === undefined) return;
    // A shell or npm may go at once, while the server under it still tidies up. SIGCONT only asks whether that is so.
    const isLeft = { process: { pid: this.#pid }, signal: 'SIGCONT' } as const;
    while (!visit.signal.aborted && (await signalTree(guests, { ...visit, wakesNothing: true }, isLeft)))
      await sleep(LOOK_MS);
  }

  /** Stops watching it. Its sandbox runs on. */
  leave(): void {
    clearTimeout(this.#idleClock);
    this.#idleClock = undefined;
    this.#over.abort();
  }

  get #isStill(): boolean {
    const { paused, frozen } = this.sandbox.record;
    return (paused ?? frozen) !== undefined;
  }

  async #follow(): Promise<string> {
    const { commands } = this.#parts;
    const { log, record } = this.#deployment;
    const { user, cwd, secrets } = this.version;
    const [cmd = '', ...args] = secrets.command;
    const visit = { sandbox: this.sandbox, actor: undefined, signal: this.#over.signal, wakesNothing: true } as const;
    const request = { user, config: { cmd, args, envs: {}, cwd }, stdin: false, tag: record.id, kept: true } as const;
    return describeEnd(
      await followKept(commands, {
        ...{ visit, log, tag: record.id, changes: this.#deployment },
        isStill: () => this.#isStill,
        taken: () => this.#taken,
        start: () => commands.start(visit, request),
        onFound: async ({ pid }) => void (this.#pid = pid),
        onOutput: (kind, bytes, taken) => this.#take(kind, bytes, taken),
      }),
    );
  }

  #take(kind: BytesKind, bytes: Buffer, taken: number): void {
    const { log, serving } = this.#deployment;
    const frame = bytesFrame(kind, bytes);
    this.#taken = taken;
    // The next server takes over only the one that serves.
    if (serving === this) log.mark(this.sandbox.record.id, taken);
    else this.#tail = Buffer.concat([this.#tail, bytes.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
    log.append(frame);
    this.#onFrame?.(frame);
  }

  async #untilUnhealthy(): Promise<string> {
    const { signal } = this.#over;
    for (let failures = 0; ; ) {
      await this.#deployment.until(() => !this.#isStill && !this.#isRetiring, signal);
      await sleep(this.version.health.intervalMs, undefined, { signal, ref: false });
      const failure = this.#isStill ? undefined : await checkHealth(this.#parts.guests, this.sandbox, this.version);
      failures = failure === undefined || this.#isStill || this.#isRetiring ? 0 : failures + 1;
      if (failures === FAILURES_IN_A_ROW) return `It failed ${failures} health checks in a row: ${failure}`;
    }
  }

  #doze(): void {
    const { lives, log } = this.#parts;
    lives
      .doze(this.sandbox.ref, () => this.#leases === 0 && !this.#isRetiring && !this.#over.signal.aborted)
      .catch((error) => log(`the deployment ${this.#deployment.record.name} is idle, and was not paused`, error));
  }

  #dieOf(ending: Promise<string>): void {
    ending.then(
      (why) => this.#die(why),
      (error) => this.#over.signal.aborted || this.#die(StockadeError.from(error).message),
    );
  }

  #die(why: string): void {
    this.death ??= why;
    this.#deployment.changed();
  }
}

function describeEnd(ending: KeptEnd): string {
  if (ending.kind === 'exit') return `The command ${describeExit(ending.end)}`;
  if (ending.kind === 'lost') return ending.why;
  return `The command could not be ${ending.kind === 'refused' ? 'started' : 'followed'}: ${ending.error.message}`;
}
