import type { CodeContext, KernelEnd } from '../../channel/interpreter-calls.ts';
import type { Requests, Result } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { jsonFrame } from '../../core/frames.ts';
import type { Exchange } from '../exchange.ts';
import type { Kernel } from './kernel.ts';
import type { Launched, Launcher } from './launcher.ts';

const MAX_WAITING = 64;
/** How long an interrupted cell may run on. Ending it costs the context's state, so that waits longer if it holds nobody up. */
const GRACE_MS = { holdingUp: 10_000, alone: 60_000 };
/** A signal is lost on a program that is just about to sleep, or that catches one and goes on. */
const REPEAT_MS = 4000;
const TICK_MS = 250;

type Outcome = Result<'execute'>;

/** Runs cells one at a time, in a kernel that it starts when it has none. */
export class Context {
  readonly facts: CodeContext;
  readonly #launcher: Launcher;
  /** The first has the turn. */
  readonly #queue: (() => void)[] = [];
  #launched: Launched | undefined;
  /** How the last kernel ended, until someone has been told. */
  #lost: KernelEnd | undefined;
  #count = 0;
  #isRemoved = false;

  constructor(facts: CodeContext, launcher: Launcher) {
    this.facts = facts;
    this.#launcher = launcher;
  }

  get kernel(): Kernel | undefined {
    return this.#launched?.kernel;
  }

  execute(request: Requests['execute'], exchange: Exchange): Promise<Outcome> {
    return this.#inTurn(exchange, { isCell: true }, async (left) => {
      this.#lost = this.#forgetEnded() ?? this.#lost;
      const launched = this.#launched ?? (await this.#launch(request.user));
      const { kernel } = launched;
      if (await Promise.race([left, kernel.ready])) return {};
      const count = ++this.#count;
      this.#launcher.refresh(launched);
      const running = kernel.run({ type: 'execute', code: request.code, count, env: request.env }, exchange.stream);
      exchange.stream.write(jsonFrame('message', { type: 'begun', count, lost: this.#lost }));
      this.#lost = undefined;
      const first = await Promise.race([left, running]);
      if (first !== true) return { ended: first && this.#forgetEnded() };
      await this.#interrupt(kernel, running);
      return {};
    });
  }

  /** Ends the cell that is running. Those that wait run in the new kernel. */
  async restart(user: string, exchange: Exchange): Promise<Outcome> {
    await this.kernel?.kill('restarted');
    return this.#inTurn(exchange, { isCell: false }, async (left) => {
      this.#forgetEnded();
      this.#lost = undefined;
      const { kernel } = this.#launched ?? (await this.#launch(user));
      await Promise.race([left, kernel.ready]);
      return { ended: this.#forgetEnded() };
    });
  }

  async remove(): Promise<void> {
    this.#isRemoved = true;
    await this.kernel?.kill('removed');
  }

  async #launch(user: string): Promise<Launched> {
    this.#launched = await this.#launcher.launch(user, this.facts.language, this.facts.cwd);
    return this.#launched;
  }

  #forgetEnded(): KernelEnd | undefined {
    const end = this.kernel?.end;
    if (end) [this.#launched, this.#count] = [undefined, 0];
    return end;
  }

  /** It counts ticks, since the clock jumps over a pause, and a pause is one cause of an interrupt. */
  async #interrupt(kernel: Kernel, running: Promise<unknown>): Promise<void> {
    let waitedMs = 0;
    let killed: Promise<void> | undefined;
    const ticks = setInterval(() => {
      waitedMs += TICK_MS;
      if (waitedMs % REPEAT_MS === 0) kernel.interrupt();
      if (waitedMs >= (this.#queue.length > 1 ? GRACE_MS.holdingUp : GRACE_MS.alone))
        killed ??= kernel.kill('stubborn');
    }, TICK_MS);
    kernel.interrupt();
    await running;
    clearInterval(ticks);
    // The cell may have ended in the same moment.
    await killed;
  }

  async #inTurn(
    exchange: Exchange,
    { isCell }: { isCell: boolean },
    task: (left: Promise<true>) => Promise<Outcome>,
  ): Promise<Outcome> {
    if (isCell && this.#queue.length > MAX_WAITING) {
      throw new StockadeError('exhausted', `${MAX_WAITING} cells are waiting in this context, which is the limit`, {
        hint: 'Wait for one to end, or use another context.',
      });
    }
    if (isCell) exchange.stream.write(jsonFrame('message', { type: 'queued', context: this.facts }));
    const left = exchange.left().then(() => true as const);
    let begin = (): void => {};
    const turn = new Promise<void>((resolve) => (begin = resolve));
    this.#queue.splice(isCell ? this.#queue.length : 1, 0, begin);
    try {
      if (this.#queue.length > 1 && (await Promise.race([left, turn]))) return {};
      return this.#isRemoved ? { ended: { cause: 'removed' } } : await task(left);
    } finally {
      this.#queue.splice(this.#queue.indexOf(begin), 1);
      this.#queue[0]?.();
    }
  }
}
