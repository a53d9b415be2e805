import type { Writable } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import type { KernelEnd } from '../../channel/interpreter-calls.ts';
import { bytesFrame, jsonFrame } from '../../core/frames.ts';
import { KiB, MiB } from '../../core/units.ts';
import type { KernelRequest } from '../../kernels/protocol.ts';
import type { Delegate } from '../commands.ts';
import { Sink, Source } from '../descriptors.ffi.ts';
import { sendSignal } from '../process-tree.ts';
import { EventSorter, type Step } from './event-sorter.ts';
import type { KernelPipes } from './kernel-pipes.ffi.ts';

const READ_BYTES = 64 * KiB;
/** No pipe holds more, so what comes after this much was written after the event that waits for it. */
const MAX_PIPE_BYTES = MiB;
const COMPLAINT_LENGTH = 2000;
const OUTPUTS = ['stdout', 'stderr'] as const;

interface Cell {
  /** Unset once it has been interrupted. */
  listener: Writable | undefined;
  hasStarted: boolean;
  finish(end?: KernelEnd): void;
}

/** One kernel's process. The listener of its cell sets its pace, and what it writes between cells is dropped. */
export class Kernel {
  /** Set when it has gone, with all that it started. */
  end: KernelEnd | undefined;
  readonly #process: Delegate;
  readonly #requests: Sink;
  readonly #sources: Record<'stdout' | 'stderr' | 'events', Source>;
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  readonly #sorter = new EventSorter();
  readonly #scratch = { output: Buffer.allocUnsafeSlow(READ_BYTES), events: Buffer.allocUnsafeSlow(READ_BYTES) };
  readonly #pace = (): void => {
    const isFull = this.#cell?.listener?.writableNeedDrain ?? false;
    for (const source of Object.values(this.#sources)) source.setPaused(isFull);
  };
  readonly #awaitingReady: (() => void)[] = [];
  #ready = this.#nextReady();
  /** Unset once it has been ready. */
  #complaint: string | undefined = '';
  #cause: KernelEnd['cause'];
  #cell: Cell | undefined;
  readonly #ended: Promise<void>;

  constructor(process: Delegate, pipes: KernelPipes, limitMet: (() => KernelEnd['met']) | undefined) {
    this.#process = process;
    this.#requests = new Sink(pipes.requests);
    this.#sources = {
      stdout: new Source(pipes.stdout, () => this.#readOutput('stdout')),
      stderr: new Source(pipes.stderr, () => this.#readOutput('stderr')),
      events: new Source(pipes.events, () => this.#readEvents()),
    };
    this.#ended = process.ended.then((status) => this.#exited({ ...status, met: limitMet?.() }));
  }

  /** Resolves too if it ends first. */
  get ready(): Promise<void> {
    return this.#ready;
  }

  warm(): Promise<void> {
    this.tell({ type: 'warm' });
    this.#ready = this.#nextReady();
    return this.#ready;
  }

  /** One that cannot be told has ended, or is about to. */
  tell(request: KernelRequest): void {
    this.#requests.write([Buffer.from(`${JSON.stringify(request)}\n`)]).catch(() => {});
  }

  /** Gives the kernel's end, if that came before the cell's. */
  run(request: KernelRequest & { type: 'execute' }, listener: Writable): Promise<KernelEnd | undefined> {
    return new Promise((finish) => {
      if (this.end) return finish(this.end);
      this.#cell = { listener: listener.on('drain', this.#pace), hasStarted: false, finish };
      this.tell(request);
    });
  }

  interrupt(): void {
    if (!this.#cell) return;
    this.#cell.listener = undefined;
    this.#pace();
    if (this.#cell.hasStarted) sendSignal(-this.#process.pid, 'SIGINT');
  }

  kill(cause: KernelEnd['cause']): Promise<void> {
    this.#cause ??= cause;
    if (!this.end) this.#process.tree.signal('SIGKILL', this.#process.pid);
    return this.#ended;
  }

  #nextReady(): Promise<void> {
    return new Promise((resolve) => this.#awaitingReady.push(resolve));
  }

  #readOutput(type: 'stdout' | 'stderr'): number {
    const bytes = this.#sources[type].read(this.#scratch.output);
    if (!bytes) return 0;
    if (this.#complaint !== undefined) this.#complaint = (this.#complaint + bytes).slice(-COMPLAINT_LENGTH);
    const text = this.#cell?.listener && this.#decoders[type].write(bytes);
    if (text) this.#pass(jsonFrame('message', { type, text }));
    return bytes.length;
  }

  #drainOutput(): void {
    for (const type of OUTPUTS) drain(() => this.#readOutput(type));
  }

  #readEvents(): number {
    const bytes = this.#sources.events.read(this.#scratch.events);
    if (!bytes) return 0;
    this.#drainOutput();
    for (const item of this.#sorter.push(bytes)) {
      if (typeof item === 'string') this.#step(item);
      else if (this.#cell?.hasStarted) this.#pass(bytesFrame('data', item));
    }
    return bytes.length;
  }

  #pass(frame: Buffer): void {
    if (this.#cell?.listener?.write(frame) === false) this.#pace();
  }

  #step(step: Step): void {
    if (step === 'ready') {
      this.#complaint = undefined;
      this.#awaitingReady.shift()?.();
    } else if (step === 'done') this.#finishCell();
    else if (step === 'waiting') this.tell({ type: 'resume' });
    else if (this.#cell) {
      this.#cell.hasStarted = true;
      if (!this.#cell.listener) sendSignal(-this.#process.pid, 'SIGINT');
    }
  }

  #finishCell(): void {
    for (const type of OUTPUTS) {
      const text = this.#decoders[type].end();
      if (text) this.#pass(jsonFrame('message', { type, text }));
    }
    this.#cell?.finish(this.end);
    this.#cell = undefined;
    this.#pace();
  }

  #exited(status: KernelEnd): void {
    this.#process.tree.signal('SIGKILL');
    drain(() => this.#readEvents());
    this.#drainOutput();
    this.end = { ...status, cause: this.#cause, complaint: this.#complaint?.trim() };
    this.#finishCell();
    for (const end of [this.#requests, ...Object.values(this.#sources)]) end.close();
    for (const resolve of this.#awaitingReady.splice(0)) resolve();
  }
}

function drain(read: () => number): void {
  for (let drained = 0, more = 1; more > 0 && drained <= MAX_PIPE_BYTES; drained += more) more = read();
}
