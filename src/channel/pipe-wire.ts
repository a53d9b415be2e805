import { randomBytes } from 'node:crypto';
import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { Socket, type SocketConstructorOpts } from 'node:net';
import { Duplex } from 'node:stream';
import { tolerating } from '../core/errors.ts';
import { type ChannelPipes, PIPE_BYTES } from '../core/host-paths.ts';
import { NONCE_BYTES, nonceFrom, Seeker } from './handshake.ts';
import { SESSION_WINDOW_BYTES } from './protocol.ts';

/** An agent can have one window of an old session on its way, with the frames around it. */
export const MAX_DISCARDED_BYTES = 2 * SESSION_WINDOW_BYTES;

const { O_RDONLY, O_WRONLY, O_NONBLOCK, O_NOFOLLOW } = constants;

const failure = (code: string): Error => Object.assign(new Error(`The channel's pipes failed with ${code}`), { code });
const open = (path: string, access: number): number => openSync(path, access | O_NONBLOCK | O_NOFOLLOW);

/**
 * One session's connection over a guest's pipes. It fails with ENXIO if the guest has ended, and with EPROTO if it sends
 * too much that is not the echo. What is written waits for the echo, which a frozen guest gives when it is thawed: as on a
 * socket, it is each call that has a time limit.
 */
export class PipeWire extends Duplex {
  /** Since the handshake. */
  bytesRead = 0;
  bytesWritten = 0;
  readonly #nonce = nonceFrom(randomBytes(NONCE_BYTES));
  #seeker: Seeker | undefined = new Seeker(this.#nonce);
  #discarded = 0;
  #buffer = Buffer.allocUnsafeSlow(PIPE_BYTES);
  #input: Socket | undefined;
  #output: Socket | undefined;
  #heldWrite: (() => void) | undefined;

  constructor(pipes: ChannelPipes) {
    super();
    try {
      this.#open(pipes);
    } catch (error) {
      process.nextTick(() => this.destroy(error as Error));
    }
  }

  override _read(): void {
    this.#input?.resume();
  }

  override _writev(chunks: { chunk: Buffer }[], done: () => void): void {
    if (this.#seeker) return void (this.#heldWrite = () => this._writev(chunks, done));
    const output = this.#output as Socket;
    output.cork();
    for (const [index, { chunk }] of chunks.entries()) {
      this.bytesWritten += chunk.length;
      output.write(chunk, index === chunks.length - 1 ? () => done() : undefined);
    }
    output.uncork();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#input?.destroy();
    this.#output?.destroy();
    done(error);
  }

  #open({ toGuest, fromGuest, attention }: ChannelPipes): void {
    const ended = (): void => void this.destroy(failure('ENXIO'));
    const fd = open(fromGuest, O_RDONLY);
    const onread = { buffer: () => this.#buffer, callback: (length: number) => this.#received(length) };
    this.#input = new Socket({ fd, writable: false, onread } as SocketConstructorOpts)
      .on('error', ended)
      .on('end', ended);
    // A pipe that had no writer when it was opened never signals its end.
    if (tolerating(['EAGAIN'], () => readSync(fd, this.#buffer)) === 0) throw failure('ENXIO');
    this.#output = new Socket({ fd: open(toGuest, O_WRONLY), readable: false }).on('error', ended);
    const bell = open(attention, O_WRONLY);
    try {
      writeSync(bell, this.#nonce);
    } finally {
      closeSync(bell);
    }
  }

  /** Says whether to read on. */
  #received(length: number): boolean {
    const chunk = this.#buffer.subarray(0, length);
    const bytes = this.#seeker ? this.#seek(this.#seeker, chunk) : chunk;
    if (!bytes?.length) return true;
    this.bytesRead += bytes.length;
    const wantsMore = this.push(bytes);
    // HTTP/2 copies what it is given at once, unless it has stopped reading.
    if (this.readableLength > 0) this.#buffer = Buffer.allocUnsafeSlow(PIPE_BYTES);
    return wantsMore;
  }

  #seek(seeker: Seeker, chunk: Buffer): Buffer | undefined {
    const rest = seeker.after(chunk);
    if (rest) {
      this.#seeker = undefined;
      this.#output?.write(this.#nonce);
      this.#heldWrite?.();
      this.#heldWrite = undefined;
    } else if ((this.#discarded += chunk.length) > MAX_DISCARDED_BYTES) this.destroy(failure('EPROTO'));
    return rest;
  }
}
