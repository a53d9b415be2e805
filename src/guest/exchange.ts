import type { ServerHttp2Stream } from 'node:http2';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type ErrorCode, errnoOf, StockadeError } from '../core/errors.ts';
import { type FrameReader, send } from '../core/frame-stream.ts';
import { jsonFrame } from '../core/frames.ts';

const SENDS_PER_TURN = 64;

export function accept(stream: ServerHttp2Stream): void {
  stream.respond({ ':status': 200 }, { sendDate: false } as object);
}

/** The agent's side of one call. */
export class Exchange {
  readonly stream: ServerHttp2Stream;
  /** What follows the request. */
  readonly frames: FrameReader;
  #sends = 0;

  constructor(stream: ServerHttp2Stream, frames: FrameReader) {
    this.stream = stream;
    this.frames = frames;
  }

  /** Resolves when the host stops listening. Only for calls that take no input. */
  async left(): Promise<void> {
    await this.frames.next();
  }

  async send(frames: Buffer): Promise<void> {
    if (this.stream.readableEnded) throw new StockadeError('invalid_argument', 'The host has stopped listening');
    await send(this.stream, frames);
    // File calls work synchronously, so a long one makes room for the others here.
    if (++this.#sends % SENDS_PER_TURN === 0) await nextTurn();
  }

  message(value: unknown): Promise<void> {
    return this.send(jsonFrame('message', value));
  }

  /** The call's input. It fails, and does not just end, if the host never said that it was whole. */
  async *input(): AsyncGenerator<Buffer> {
    for await (const frame of this.frames) {
      if (!('bytes' in frame)) return;
      yield frame.bytes;
    }
    throw new StockadeError('invalid_argument', 'The upload was cut short');
  }
}

const ERRNO_MEANINGS: Record<string, [ErrorCode, string]> = {
  ENOENT: ['not_found', 'no such file or directory'],
  EEXIST: ['already_exists', 'it already exists'],
  ENOTEMPTY: ['already_exists', 'a directory that is not empty is there'],
  ENOTDIR: ['invalid_argument', 'a part of the path is not a directory'],
  EISDIR: ['invalid_argument', 'it is a directory'],
  ENAMETOOLONG: ['invalid_argument', 'the name is too long'],
  ELOOP: ['invalid_argument', 'its links form a loop'],
  EINVAL: ['invalid_argument', 'that cannot be done with this path'],
  ENXIO: ['invalid_argument', 'it is not a regular file'],
  EBUSY: ['invalid_argument', 'it is a mount point'],
  ETXTBSY: ['invalid_argument', 'it is a program that is running'],
  EACCES: ['denied', 'permission denied'],
  EPERM: ['denied', 'permission denied'],
  EROFS: ['denied', 'it is read-only in this sandbox'],
  ENOSPC: ['disk_full', "the sandbox's disk limit was reached"],
  EFBIG: ['too_large', 'it is larger than a file can be'],
  EMFILE: ['exhausted', 'the sandbox has too many files open'],
  ENOMEM: ['exhausted', "the sandbox's memory limit was reached"],
};

export function explain(error: unknown, fallbackPath: unknown): StockadeError {
  const meaning = ERRNO_MEANINGS[errnoOf(error) ?? ''];
  if (!meaning) {
    const known = StockadeError.from(error);
    // A transfer that was cut is the host's own doing, and not something that a guest may report of the server.
    return known.code === 'unavailable' ? new StockadeError('invalid_argument', known.message) : known;
  }
  const path = (error as NodeJS.ErrnoException).path ?? fallbackPath;
  return new StockadeError(meaning[0], typeof path === 'string' ? `${path.slice(0, 1024)}: ${meaning[1]}` : meaning[1]);
}
