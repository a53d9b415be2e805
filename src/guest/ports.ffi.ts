import { readSync, writevSync } from 'node:fs';
import koffi from 'koffi';
import { errnoOf } from '../core/errors.ts';
import { closeOnExec, duplicate, neverBlock } from './descriptors.ffi.ts';

/** A serial port whose other end is away is always "ready", and so is left alone for this long. */
const RETRY_MS = 5;
const MAX_VECTORS = 1024;

/** Waits for one direction of a pipe or serial port that lasts as long as the agent. */
class Readiness {
  readonly #poll: ReturnType<typeof koffi.node.poll>;
  readonly #events: { readable: true } | { writable: true };
  readonly #onReady: () => void;
  #watching = true;

  constructor(fd: number, events: { readable: true } | { writable: true }, onReady: () => void) {
    neverBlock(fd);
    closeOnExec(fd);
    this.#events = events;
    this.#onReady = onReady;
    this.#poll = koffi.node.poll(fd, events, onReady);
  }

  watch(wanted: boolean): void {
    if (wanted === this.#watching) return;
    this.#watching = wanted;
    if (wanted) this.#poll.start(this.#events, this.#onReady);
    else this.#poll.stop();
  }

  retryLater(): void {
    this.watch(false);
    setTimeout(() => this.watch(true), RETRY_MS);
  }
}

/** Reads for ever: an end of file only says that no host is there now. Each chunk lies in the same buffer. */
export class Inlet {
  #buffer: Buffer;

  constructor(fd: number, bufferBytes: number, onChunk: (chunk: Buffer) => void) {
    this.#buffer = Buffer.allocUnsafeSlow(bufferBytes);
    const readiness: Readiness = new Readiness(fd, { readable: true }, () => {
      let length = 0;
      try {
        // A serial port gives one page a call, and each chunk costs far more than a call.
        for (let more = 1; more > 0 && length < bufferBytes; length += more)
          more = readSync(fd, this.#buffer, { offset: length });
      } catch (error) {
        if (length === 0 && errnoOf(error) === 'EAGAIN') return;
      }
      if (length > 0) onChunk(this.#buffer.subarray(0, length));
      else readiness.retryLater();
    });
  }

  /** Leaves the last chunk to whoever has it. */
  renewBuffer(): void {
    this.#buffer = Buffer.allocUnsafeSlow(this.#buffer.length);
  }
}

/** Writes what it can at once, and holds the rest. */
export class Outlet {
  readonly #fd: number;
  readonly #readiness: Readiness;
  #queue: Buffer[] = [];

  constructor(fd: number) {
    closeOnExec(fd);
    // The event loop watches a descriptor in one direction at a time.
    this.#fd = duplicate(fd);
    this.#readiness = new Readiness(this.#fd, { writable: true }, () => {
      if (!this.#flush() && this.#queue.length > 0) this.#readiness.retryLater();
    });
  }

  write(chunks: Buffer[]): void {
    const wasIdle = this.#queue.length === 0;
    for (const chunk of chunks) if (chunk.length > 0) this.#queue.push(chunk);
    if (wasIdle) this.#flush();
  }

  discard(): void {
    this.#queue = [];
  }

  /** Says whether anything went. */
  #flush(): boolean {
    const queue = this.#queue;
    let written = 0;
    try {
      if (queue.length > 0) written = writevSync(this.#fd, queue.slice(0, MAX_VECTORS));
    } catch {
      // It is full, or its other end is away.
    }
    let whole = 0;
    let rest = written;
    for (let next = queue[0]; next && rest >= next.length; next = queue[++whole]) rest -= next.length;
    queue.splice(0, whole);
    if (queue[0]) queue[0] = queue[0].subarray(rest);
    this.#readiness.watch(queue.length > 0);
    return written > 0;
  }
}
