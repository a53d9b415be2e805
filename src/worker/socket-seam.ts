import { once } from 'node:events';
import {
  type ClientHttp2Stream,
  connect,
  createServer,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Duplex } from 'node:stream';
import { ChannelSocket } from '../channel/channel-socket.ts';
import { neverFull } from '../channel/never-full.ts';
import { HTTP2_SETTINGS, SESSION_WINDOW_BYTES } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { type RpcHandler, RpcPeer } from '../core/rpc.ts';
import { abort, splice } from '../core/splice.ts';
import { MiB } from '../core/units.ts';
import type { Control, SandboxRef, Worker } from './seam.ts';

/**
 * The seam over one socket, as an HTTP/2 session: a stream for the calls in both directions, and one for each `open`, `dial` and `take`.
 * Whoever supplies the socket vouches for its other end.
 */
const OPTIONS = { settings: HTTP2_SETTINGS, maxSessionMemory: 1024 };
const MAX_MESSAGE_BYTES = 32 * MiB;

type Streams = 'open' | 'dial' | 'take';
type Target = SandboxRef & { port?: number; connection?: number };
type Calls<T> = Record<Exclude<keyof T, Streams>, true>;

const WORKER_CALLS: Calls<Worker> = {
  recover: true,
  setPools: true,
  start: true,
  setLife: true,
  setTerms: true,
  setGate: true,
  stop: true,
  usage: true,
  strain: true,
  inspect: true,
  readMeters: true,
  status: true,
  capture: true,
  checkpoint: true,
  createVolume: true,
  buildImage: true,
  builtIns: true,
  stored: true,
  remove: true,
  shutGates: true,
  close: true,
};
const CONTROL_CALLS: Calls<Control> = {
  ended: true,
  expired: true,
  idle: true,
  used: true,
  record: true,
  ask: true,
  withdraw: true,
  credential: true,
  certificate: true,
  broker: true,
  authority: true,
};

function stub<T>(calls: Calls<T>, peer: RpcPeer): Omit<T, Streams> {
  const methods = Object.keys(calls).map((method) => [method, (argument: unknown) => peer.call(method, argument)]);
  return Object.fromEntries(methods);
}

function dispatch<T>(calls: Calls<T>, target: () => T): RpcHandler {
  return async (method, argument) => {
    if (!Object.hasOwn(calls, method)) throw new StockadeError('not_implemented', `There is no call "${method}"`);
    return (target() as Record<string, (argument: unknown) => unknown>)[method]?.(argument);
  };
}

/** The control plane's end. */
export function connectWorker(socket: Duplex, control: Control): Worker {
  const session = connect('http://worker', { ...OPTIONS, createConnection: () => socket });
  session.on('error', () => {}).once('connect', () => session.setLocalWindowSize(SESSION_WINDOW_BYTES));
  const calls = session.request({ ':method': 'POST', ':path': '/calls' });
  const peer = new RpcPeer(calls, {
    name: 'the worker',
    maxMessageBytes: MAX_MESSAGE_BYTES,
    handler: dispatch(CONTROL_CALLS, () => control),
  });
  const open = async ({ id, epoch, port, connection }: Target): Promise<ClientHttp2Stream> => {
    const stream = session.request({
      ':method': 'POST',
      ':path': '/open',
      sandbox: JSON.stringify({ id, epoch, port, connection }),
    });
    const [{ refusal }] = await Promise.race([
      once(stream, 'response'),
      once(stream, 'close').then(() => [{ refusal: null }]),
    ]);
    if (refusal === undefined) return stream.on('error', () => {});
    stream.destroy();
    if (refusal === null) throw new StockadeError('unavailable', 'The connection to the worker was lost');
    throw StockadeError.revive(JSON.parse(decodeURIComponent(refusal)));
  };
  const dial = async (target: Target): Promise<Duplex> => {
    const stream = await open(target);
    return new ChannelSocket(stream, (directive) => 'abort' in directive && directive.abort && abort(stream));
  };
  return { ...stub<Worker>(WORKER_CALLS, peer), open, dial, take: dial };
}

/** The machine's end. */
export function serveWorker(socket: Duplex, makeWorker: (control: Control) => Worker): void {
  let worker: Worker;
  const relay = async (stream: ServerHttp2Stream, { sandbox }: IncomingHttpHeaders): Promise<void> => {
    const target = JSON.parse(String(sandbox));
    const kind = target.port ? 'dial' : target.connection === undefined ? 'open' : 'take';
    const guest = await worker[kind](target);
    if (stream.destroyed) return void guest.destroy();
    stream.respond();
    if (kind !== 'open') return splice(stream, guest);
    stream.pipe(guest).pipe(stream);
    stream.once('close', () => guest.writableEnded || guest.destroy());
    guest.once('close', () => stream.end().resume());
  };
  const server = createServer(OPTIONS).on('session', (session) => session.setLocalWindowSize(SESSION_WINDOW_BYTES));
  server.on('stream', (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => {
    stream.on('error', () => {});
    if (headers[':path'] === '/calls') {
      stream.respond();
      const handler = dispatch(WORKER_CALLS, () => worker);
      const peer = new RpcPeer(stream, { name: 'the control plane', maxMessageBytes: MAX_MESSAGE_BYTES, handler });
      worker = makeWorker(stub<Control>(CONTROL_CALLS, peer));
      return;
    }
    relay(stream, headers).catch((error: unknown) => {
      if (!stream.destroyed)
        stream.respond({ refusal: encodeURIComponent(JSON.stringify(StockadeError.from(error))) }, { endStream: true });
    });
  });
  server.emit('connection', neverFull(socket));
}
