import { once } from 'node:events';
import type { ClientHttp2Session, ClientHttp2Stream, IncomingHttpHeaders, ServerHttp2Stream } from 'node:http2';
import type { Duplex } from 'node:stream';
import { ChannelSocket } from '../channel/channel-socket.ts';
import { isErrorCode, StockadeError } from '../core/errors.ts';
import { abort, splice } from '../core/splice.ts';
import type { Worker } from './seam.ts';

/** The calls of `Worker` that give a stream, and how the worker joins each to its HTTP/2 stream. */
const RELAYS = { open: relayCall, dial: splice, take: splice, moveMemory: splice };

export type StreamCall = keyof typeof RELAYS;
export const STREAM_CALLS = Object.keys(RELAYS) as StreamCall[];

/** The control plane is through with a stream. It does not reset it, since nghttp2 hangs up on a client that often does. */
export interface Drop {
  stream: number;
  abort: boolean;
}

const MAX_ERROR_LENGTH = 4000;
const CLOSE_TIMEOUT_MS = 2000;
/** A session has no stream ids beyond 2^31. */
const LAST_STREAM_ID = 2 ** 31 - 1000;

export const workerLost = (): StockadeError =>
  new StockadeError('unavailable', 'The connection to the worker was lost', { hint: 'Try again.' });

/** For an error whose code and text a worker chose. */
export function vetError({ code, message }: { code?: unknown; message?: unknown }): StockadeError {
  return new StockadeError(isErrorCode(code) ? code : 'internal', String(message).slice(0, MAX_ERROR_LENGTH));
}

function refusalIn({ refusal }: IncomingHttpHeaders): StockadeError | undefined {
  try {
    return refusal === undefined ? undefined : vetError(JSON.parse(decodeURIComponent(String(refusal))));
  } catch {
    return new StockadeError('internal', "The worker's refusal cannot be read");
  }
}

/**
 * The control plane's end of one stream. What is written goes out with the request. `accepted` fails if the worker
 * refuses, and so does the socket, with the same error.
 */
export function requestStream(
  session: ClientHttp2Session,
  call: StreamCall,
  argument: object,
  drop: (drop: Drop) => void,
): { socket: Duplex; accepted: Promise<void> } {
  if (session.closed || session.destroyed) throw workerLost();
  const stream: ClientHttp2Stream = session.request({
    ':method': 'POST',
    ':path': `/${call}`,
    argument: encodeURIComponent(JSON.stringify(argument)),
  });
  if ((stream.id ?? 0) > LAST_STREAM_ID) session.destroy();
  // The sandbox may well be running, so this must not look like a cut of its own channel.
  const explain = (): void => void (session.destroyed && !stream.readableEnded && socket.destroy(workerLost()));
  stream.on('error', explain).once('aborted', explain).once('close', explain);
  stream.once('end', () => session.destroyed && socket.destroy(workerLost()));
  const socket = new ChannelSocket(stream, (directive) => drop(directive as Drop));
  const accepted = new Promise<void>((resolve, reject) => {
    stream.once('close', () => reject(workerLost()));
    stream.once('response', (headers) => {
      const refusal = refusalIn(headers);
      if (!refusal) return resolve();
      socket.destroy(refusal);
      reject(refusal);
    });
  });
  return { socket, accepted };
}

/** To an agent, the end of the host's half says that nobody is listening any more. */
function relayCall(stream: Duplex, guest: Duplex): void {
  stream.pipe(guest).pipe(stream);
  guest.once('close', () => stream.end().resume());
  stream.once('close', () => {
    if (guest.destroyed) return;
    const overdue = setTimeout(() => guest.destroy(), CLOSE_TIMEOUT_MS).unref();
    guest.unpipe(stream).resume();
    guest.end().once('close', () => clearTimeout(overdue));
  });
}

/** The worker's end of a session's streams. */
export class StreamRelay {
  readonly #open = new Map<number, ServerHttp2Stream>();

  get size(): number {
    return this.#open.size;
  }

  async serve(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, worker: () => Worker): Promise<void> {
    const id = stream.id as number;
    this.#open.set(id, stream);
    stream.once('close', () => this.#open.delete(id));
    try {
      const call = STREAM_CALLS.find((name) => headers[':path'] === `/${name}`);
      const inner = call && (await worker()[call]?.(JSON.parse(decodeURIComponent(String(headers.argument)))));
      if (!inner) throw new StockadeError('not_implemented', `There is no call "${headers[':path']}"`);
      if (stream.destroyed) return void inner.destroy();
      stream.respond();
      RELAYS[call](stream, inner);
    } catch (error) {
      const refusal = encodeURIComponent(JSON.stringify(vetError(StockadeError.from(error))));
      if (!stream.destroyed) stream.resume().respond({ refusal }, { endStream: true });
    }
  }

  async drop({ stream: id, abort: isCut }: Drop): Promise<void> {
    const stream = this.#open.get(id);
    if (!stream) return;
    if (isCut) return abort(stream);
    // What the control plane wrote before it left is still passed on.
    const overdue = AbortSignal.timeout(CLOSE_TIMEOUT_MS);
    if (!stream.readableEnded) await once(stream, 'end', { signal: overdue }).catch(() => {});
    if (stream.readableEnded) stream.destroy();
    else abort(stream);
  }
}
