import { type ClientHttp2Session, connect, createServer } from 'node:http2';
import type { Duplex } from 'node:stream';
import type { z } from 'zod';
import { neverFull } from '../channel/never-full.ts';
import { HTTP2_SETTINGS, SESSION_WINDOW_BYTES } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { describeIssues, parseInput } from '../core/parse.ts';
import { type RpcHandler, RpcPeer } from '../core/rpc.ts';
import { KiB, MiB } from '../core/units.ts';
import { type Control, keyOf, type SandboxRef, type Worker } from './seam.ts';
import { CONTROL_REQUESTS, WORKER_REPLIES } from './seam-schemas.ts';
import { type Drop, requestStream, STREAM_CALLS, type StreamCall, StreamRelay, vetError } from './seam-streams.ts';

/**
 * The seam over one socket, as an HTTP/2 session: a stream for the calls in both directions, and one for each call that
 * gives a stream. The worker trusts the control plane, and the control plane validates all that the worker says.
 */
const OPTIONS = { settings: HTTP2_SETTINGS, maxSessionMemory: 1024 };
const MAX_MESSAGE_BYTES = 32 * MiB;
const MAX_KNOWN_SANDBOXES = 16_384;

export function noSuchCall(method: string): StockadeError {
  return new StockadeError('not_implemented', `There is no call "${String(method).slice(0, 64)}"`);
}

function invoke(target: object, method: string, argument: unknown): unknown {
  return (target as Record<string, (argument: unknown) => unknown>)[method]?.(argument);
}

function methods<T>(names: string[], call: (method: string, argument: never) => Promise<unknown>): T {
  return Object.fromEntries(names.map((name) => [name, (argument: never) => call(name, argument)])) as T;
}

/** Answers a worker's calls of `Control`. */
export async function answerWorker(control: Control, method: string, argument: unknown): Promise<unknown> {
  if (!Object.hasOwn(CONTROL_REQUESTS, method)) throw noSuchCall(method);
  const schema: z.ZodType = CONTROL_REQUESTS[method as keyof Control];
  return invoke(control, method, parseInput(schema, argument, `The worker's call of ${method}`));
}

/** Answers the control plane's calls of `Worker`. */
export async function answerControl(worker: Worker, method: string, argument: unknown): Promise<unknown> {
  if (!Object.hasOwn(WORKER_REPLIES, method)) throw noSuchCall(method);
  return invoke(worker, method, argument);
}

/** A `Control` whose calls all go to one function. */
export function controlOf(call: (method: keyof Control, argument: never) => Promise<unknown>): Control {
  return methods(Object.keys(CONTROL_REQUESTS), call as RpcHandler);
}

/** The control plane's end. */
export class SeamClient {
  readonly worker: Worker;
  readonly closed: Promise<void>;
  readonly #session: ClientHttp2Session;
  readonly #peer: RpcPeer;
  /** Sandboxes that the worker is known to hold. A call to one does not wait for the worker's leave, which saves a round trip. */
  readonly #known = new Set<string>();

  constructor(socket: Duplex, handler: RpcHandler) {
    const session = connect('http://worker', {
      ...OPTIONS,
      settings: { ...HTTP2_SETTINGS, maxHeaderListSize: 64 * KiB },
      maxHeaderListPairs: 4,
      maxReservedRemoteStreams: 0,
      createConnection: () => socket,
    });
    session.on('error', () => {}).on('goaway', () => session.destroy());
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
    const calls = session.request({ ':method': 'POST', ':path': '/calls' });
    this.#session = session;
    this.#peer = new RpcPeer(calls, { name: 'the worker', maxMessageBytes: MAX_MESSAGE_BYTES, handler });
    this.closed = this.#peer.closed.then(() => {
      session.destroy();
      socket.destroy();
    });
    const plain = methods<Worker>(Object.keys(WORKER_REPLIES), (method, argument) =>
      this.call<unknown>(method, argument, WORKER_REPLIES[method as keyof typeof WORKER_REPLIES]),
    );
    this.worker = {
      ...plain,
      ...methods<Pick<Worker, StreamCall>>(STREAM_CALLS, (call, argument) =>
        this.#stream(call as StreamCall, argument),
      ),
      open: (ref) => this.#open(ref),
      start: (request) => plain.start(request).then((started) => this.#know(request, started)),
      recover: (sandboxes) => plain.recover(sandboxes).finally(() => this.#known.clear()),
      stop: (ref) => {
        this.#known.delete(keyOf(ref));
        return plain.stop(ref);
      },
    };
  }

  async call<T>(method: string, argument: unknown, reply: z.ZodType<T>): Promise<T> {
    const result = reply.safeParse(await this.#peer.call(method, argument).catch((e) => Promise.reject(vetError(e))));
    if (result.success) return result.data;
    throw new StockadeError(
      'internal',
      `The worker's reply to ${method} is not valid: ${describeIssues(result.error)}`,
    );
  }

  close(): void {
    this.#session.destroy();
    this.#peer.close();
  }

  async #open({ id, epoch }: SandboxRef): Promise<Duplex> {
    const ref = { id, epoch };
    if (!this.#known.has(keyOf(ref))) return this.#know(ref, await this.#stream('open', ref));
    const { socket, accepted } = this.#request('open', ref);
    accepted.catch(() => this.#known.delete(keyOf(ref)));
    return socket;
  }

  async #stream(call: StreamCall, argument: object): Promise<Duplex> {
    const { socket, accepted } = this.#request(call, argument);
    await accepted;
    return socket;
  }

  #request(call: StreamCall, argument: object): ReturnType<typeof requestStream> {
    return requestStream(this.#session, call, argument, (drop) => void this.#peer.call('drop', drop).catch(() => {}));
  }

  #know<T>(ref: SandboxRef, result: T): T {
    if (this.#known.size === MAX_KNOWN_SANDBOXES) this.#known.clear();
    this.#known.add(keyOf(ref));
    return result;
  }
}

/** The machine's end. `accept` is called once, when the control plane has begun, and gives what answers its calls. */
export function serveSeam(
  socket: Duplex,
  accept: (peer: RpcPeer, streams: StreamRelay) => { handler: RpcHandler; worker(): Worker },
): void {
  const streams = new StreamRelay();
  let served: ReturnType<typeof accept> | undefined;
  const handler: RpcHandler = async (method, argument) =>
    method === 'drop' ? streams.drop(argument as Drop) : served?.handler(method, argument);
  const server = createServer(OPTIONS).on('session', (session) => session.setLocalWindowSize(SESSION_WINDOW_BYTES));
  server.on('stream', (stream, headers) => {
    stream.on('error', () => {});
    if (served) return void streams.serve(stream, headers, served.worker);
    stream.respond();
    const peer = new RpcPeer(stream, { name: 'the control plane', maxMessageBytes: MAX_MESSAGE_BYTES, handler });
    void peer.closed.then(() => socket.destroy());
    served = accept(peer, streams);
  });
  server.emit('connection', neverFull(socket));
}

/** For one machine, where whoever supplies the socket vouches for its other end. */
export function connectWorker(socket: Duplex, control: Control): Worker {
  return new SeamClient(socket, (method, argument) => answerWorker(control, method, argument)).worker;
}

export function serveWorker(socket: Duplex, makeWorker: (control: Control) => Worker): void {
  serveSeam(socket, (peer) => {
    const worker = makeWorker(controlOf((method, argument) => peer.call(method, argument)));
    return { worker: () => worker, handler: (method, argument) => answerControl(worker, method, argument) };
  });
}
