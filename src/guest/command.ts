import type { Writable } from 'node:stream';
import type { CommandConfig, CommandExit, TerminalSize } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { type BytesKind, bytesFrame } from '../core/frames.ts';
import { MiB } from '../core/units.ts';
import type { Backlog } from './backlog.ts';
import { Countdown } from './countdown.ts';
import { Sink, Source } from './descriptors.ffi.ts';
import type { ProcessTree } from './process-tree.ts';
import { resizeTerminal, type Spawned, type Status } from './spawn.ffi.ts';

/** How long a child that holds the command's output may delay its end. */
const LINGER_MS = 150;
/** No pipe holds more, so reading this much after the exit gets all that the process wrote. */
const MAX_PIPE_BYTES = MiB;

export interface CommandDetails {
  config: CommandConfig;
  tag: string | undefined;
  tree: ProcessTree;
  isTerminal: boolean;
  timeoutMs: number | undefined;
  /** With one, output that has no listener is kept, and the command waits when that is full. */
  backlog: Backlog | undefined;
  limitMet: (() => CommandExit['met']) | undefined;
  /** Shared by all commands: a read is copied out before the next. */
  scratch: Buffer;
}

/** One command that the API started. Its slowest listener sets its pace, and with none its output is dropped. */
export class Command {
  readonly pid: number;
  readonly details: CommandDetails;
  readonly ended: Promise<CommandExit>;
  readonly timeout: Countdown | undefined;
  readonly #outputs = new Map<BytesKind, Source>();
  readonly #input: Sink | undefined;
  readonly #listeners = new Set<Writable>();
  #finish!: (exit: CommandExit) => void;
  #exit: CommandExit | undefined;
  #timer: NodeJS.Timeout | undefined;
  #timedOut = false;

  constructor({ pid, stdin, stdout, stderr }: Spawned, details: CommandDetails) {
    this.pid = pid;
    this.details = details;
    this.ended = new Promise((resolve) => (this.#finish = resolve));
    if (stdin !== undefined) this.#input = new Sink(stdin);
    this.#outputs.set('data', new Source(stdout, () => this.#pump('data')));
    if (stderr !== undefined) this.#outputs.set('stderr', new Source(stderr, () => this.#pump('stderr')));
    if (details.timeoutMs === undefined) return;
    this.timeout = new Countdown(details.timeoutMs, () => {
      this.#timedOut = true;
      this.signal('SIGKILL');
    });
  }

  get running(): boolean {
    return this.#exit === undefined;
  }

  /** Sends the output to `listener` until the command ends or `left` resolves. */
  async follow(listener: Writable, left: Promise<void>): Promise<CommandExit | undefined> {
    const pace = (): void => this.#pace();
    this.#listeners.add(listener.on('drain', pace));
    pace();
    const exit = await Promise.race([this.ended, left]);
    this.#listeners.delete(listener.off('drain', pace));
    pace();
    return exit ?? undefined;
  }

  keepNothing(): void {
    this.details.backlog = undefined;
    this.#pace();
  }

  write(to: 'stdin' | 'pty', source: AsyncIterable<Buffer>): Promise<void> {
    return this.#sink(to).write(source);
  }

  async closeStdin(): Promise<void> {
    if (this.#input) await this.#sink('stdin').end();
  }

  resize(size: TerminalSize): void {
    this.#sink('pty');
    const master = this.#outputs.get('data') as Source;
    if (!master.closed) resizeTerminal(master.fd, size);
  }

  /** Says whether anything was there to get it. What a command left running counts, after its own end too. */
  signal(signal: NodeJS.Signals): boolean {
    return this.details.tree.signal(signal, this.running ? this.pid : undefined) || this.running;
  }

  exited({ code, signal }: Status): void {
    const exit = { code, signal, timedOut: this.#timedOut, met: code === 0 ? undefined : this.details.limitMet?.() };
    this.#exit = exit;
    this.timeout?.cancel();
    this.#timer = setTimeout(() => this.#finish(exit), LINGER_MS);
    this.#input?.close();
    for (const kind of this.#outputs.keys()) {
      for (let drained = 0, more = 1; more > 0 && drained <= MAX_PIPE_BYTES; drained += more) more = this.#pump(kind);
    }
  }

  #pump(kind: BytesKind): number {
    const bytes = this.#outputs.get(kind)?.read(this.details.scratch);
    if (bytes) this.#keep(kind, bytes);
    if (bytes && this.#listeners.size > 0) {
      const frame = bytesFrame(kind, bytes);
      for (const listener of this.#listeners) listener.write(frame);
      this.#pace();
    }
    if (this.#exit && [...this.#outputs.values()].every((source) => source.closed)) {
      clearTimeout(this.#timer);
      this.#finish(this.#exit);
    }
    return bytes?.length ?? 0;
  }

  #keep(kind: BytesKind, bytes: Buffer): void {
    const { backlog } = this.details;
    if (!backlog) return;
    if (this.#listeners.size > 0) backlog.trim(Math.max(...[...this.#listeners].map((each) => each.writableLength)));
    backlog.add(kind, bytes);
    this.#pace();
  }

  #pace(): void {
    const full =
      this.#listeners.size === 0
        ? Boolean(this.details.backlog?.isFull)
        : [...this.#listeners].some((listener) => listener.writableNeedDrain);
    for (const source of this.#outputs.values()) source.setPaused(full);
  }

  #sink(kind: 'stdin' | 'pty'): Sink {
    if ((kind === 'pty') !== this.details.isTerminal) {
      throw new StockadeError(
        'internal',
        kind === 'pty' ? 'The command has no terminal' : 'The command reads a terminal, not stdin',
      );
    }
    if (!this.#input)
      throw new StockadeError('internal', 'The command has no stdin', { hint: 'Start it with stdin on.' });
    return this.#input;
  }
}
