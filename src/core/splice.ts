import type { Http2Stream } from 'node:http2';
import type { Socket } from 'node:net';
import type { Duplex, Readable, Writable } from 'node:stream';
import { noteBulkBytes } from './bulk-garbage.ts';

import { KiB } from './units.ts';

/** How much may wait in one stream. What comes while a write is under way then leaves in one. */
const BATCH_BYTES = 256 * KiB;

/** Node ends an HTTP/2 stream that was reset, or lost its session, just as it ends a whole one. */
export function wasCut(stream: Readable): boolean {
  return Boolean((stream as Http2Stream).rstCode);
}

/** Closes so that the other side sees an error, and cannot take what it has received for the whole. */
export function abort(stream: Duplex): void {
  if (stream.destroyed) return;
  const socket = stream as Socket;
  stream.on('error', () => {});
  // Only plain TCP can be reset, and not once it has begun to shut down.
  const isTcp = !('encrypted' in socket) && !('session' in socket) && socket.remotePort !== undefined;
  if (isTcp && !socket.writableEnded) socket.resetAndDestroy();
  else stream.destroy(new Error('The connection was cut'));
}

/** Ends a stream, and lets go of it without waiting for the other side to. */
export function closeAfterFlush(stream: Duplex): void {
  if (stream.writable) stream.end();
  if (stream.writableFinished) stream.destroy();
  else stream.once('finish', () => stream.destroy());
}

/** What changes bytes on their way. It may hold some back until the end. */
export interface Filter {
  push(chunk: Buffer): Buffer;
  rest(): Buffer;
}

/** Writes, and pauses `from` if `to` is full; the caller resumes it on `drain`. Node's own mark of 16 KiB would stop at each chunk. */
export function pour(from: Readable, to: Writable, bytes: Buffer): void {
  noteBulkBytes(bytes.length);
  if (!to.write(bytes) && to.writableLength >= BATCH_BYTES) from.pause();
}

/** Carries bytes one way, with back-pressure, and passes on an end or a cut. */
export function forward(from: Duplex, to: Duplex, filter?: Filter): void {
  let whole = false;
  const ended = (): void => {
    whole = !wasCut(from);
    if (!whole) abort(to);
    else if (to.writable) to.end(filter?.rest());
  };
  const closed = (): void => {
    if (!whole) abort(to);
    else if (!from.writableFinished) closeAfterFlush(to);
  };
  from
    .on('error', () => {})
    .on('data', (chunk: Buffer) => {
      if (to.writable) pour(from, to, filter ? filter.push(chunk) : chunk);
    });
  to.on('drain', () => from.resume());
  if (from.readableEnded) ended();
  else from.once('end', ended).resume();
  if (from.destroyed) closed();
  else from.once('close', closed);
}

/** Joins two streams. Each direction can end by itself. */
export function splice(a: Duplex, b: Duplex): void {
  forward(a, b);
  forward(b, a);
}
