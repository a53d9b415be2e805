import type { Socket as DatagramSocket, RemoteInfo } from 'node:dgram';
import type { ServerHttp2Stream } from 'node:http2';
import { createRequire } from 'node:module';
import { connect, createServer, type Socket } from 'node:net';
import { type Announcement, type Directive, PATHS } from '../channel/protocol.ts';
import { FrameReader } from '../core/frame-stream.ts';
import { jsonFrame } from '../core/frames.ts';
import { CAPTURE } from '../core/host-paths.ts';
import { abort, closeAfterFlush, splice } from '../core/splice.ts';
import { whenReadable } from './descriptors.ffi.ts';
import { parseQuery, RCODE, reply } from './dns.ts';
import { accept } from './exchange.ts';
import { FD } from './init.ffi.ts';
import { StandIns } from './stand-ins.ts';

const MAX_UNANSWERED = 4096;
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };
const OWN_ADDRESSES = new Set(['::1', CAPTURE.ownAddress]);

/** A lookup is told the verdict, and a connection gets its stream. Either gets undefined if no server is there. */
type Waiter = (answer: boolean | ServerHttp2Stream | undefined) => void;

/** One session's link to the gate. */
interface Link {
  stream: ServerHttp2Stream;
  waiting: Map<number, Waiter>;
  /** By the id of their stream. */
  joined: Map<number, { stream: ServerHttp2Stream; socket: Socket }>;
}

/** Carries the sandbox's DNS and TCP over the channel. It decides nothing. */
export class Relay {
  readonly #standIns = new StandIns();
  /** Programs ask for IPv4 and IPv6 at once, and that is one attempt. */
  readonly #lookups = new Map<string, Promise<unknown>>();
  #link: Link | undefined;
  #announced = 0;

  /** Most sandboxes never use the network, so nothing is set up for it until one does. */
  constructor() {
    whenReadable(FD.tcp, () =>
      createServer({ ...SOCKET_OPTIONS, pauseOnConnect: true }, (socket) => this.#captured(socket))
        .on('error', () => {})
        .listen({ fd: FD.tcp }, MAX_UNANSWERED),
    );
    whenReadable(FD.dns, () => {
      const socket: DatagramSocket = createRequire('/')('node:dgram').createSocket('udp4');
      socket.on('error', () => {}).on('message', (packet, from) => void this.#resolve(socket, packet, from));
      socket.bind({ fd: FD.dns });
    });
  }

  serve(stream: ServerHttp2Stream, path: string): void {
    stream.on('error', () => {});
    if (path === PATHS.gate) void this.#follow(stream);
    else if (path.startsWith(PATHS.port)) this.#dial(stream, Number(path.slice(PATHS.port.length)));
    else if (!this.#answer(Number(path.slice(PATHS.take.length)), stream)) abort(stream);
  }

  async #follow(stream: ServerHttp2Stream): Promise<void> {
    const link: Link = { stream, waiting: new Map(), joined: new Map() };
    this.#link = link;
    accept(stream);
    for await (const frame of new FrameReader(stream)) {
      const directive = (frame as { value: Directive }).value;
      if ('id' in directive) this.#answer(directive.id, directive.allowed);
      else close(link.joined.get(directive.stream), directive.abort);
    }
    if (this.#link === link) this.#link = undefined;
    for (const waiter of link.waiting.values()) waiter(undefined);
  }

  #announce(what: Omit<Announcement, 'id'>, waiter: Waiter): void {
    const link = this.#link;
    if (!link || link.waiting.size >= MAX_UNANSWERED) return void waiter(undefined);
    const id = this.#announced++;
    link.waiting.set(id, waiter);
    link.stream.write(jsonFrame('message', { id, ...what }));
  }

  #answer(id: number, answer: boolean | ServerHttp2Stream): boolean {
    this.#link?.waiting.get(id)?.(answer);
    return this.#link?.waiting.delete(id) ?? false;
  }

  async #resolve(socket: DatagramSocket, packet: Buffer, from: RemoteInfo): Promise<void> {
    const query = parseQuery(packet);
    if (!query) return;
    const { name } = query;
    // No address has a name, and asking for one is no attempt to get out.
    const allowed = /(^|\.)(arpa|localhost)$|^$/.test(name) ? false : await this.#lookUp(name);
    const rcode = allowed === undefined ? RCODE.failure : allowed ? RCODE.ok : RCODE.noSuchName;
    const address = allowed && query.wantsAddress ? this.#standIns.addressOf(name) : undefined;
    socket.send(reply(query, rcode, address), from.port, from.address);
  }

  #lookUp(host: string): Promise<unknown> {
    const lookup =
      this.#lookups.get(host) ??
      new Promise((resolve) => this.#announce({ host }, resolve)).finally(() => this.#lookups.delete(host));
    this.#lookups.set(host, lookup);
    return lookup;
  }

  /** TPROXY leaves the destination as it was, so it is this end's own address. */
  #captured(socket: Socket): void {
    const address = socket.on('error', () => {}).localAddress?.replace(/^::ffff:(?=\d+\.)/, '');
    if (!address || address.startsWith('127.') || OWN_ADDRESSES.has(address)) return void abort(socket);
    this.#announce({ host: this.#standIns.nameOf(address) ?? address, port: socket.localPort }, (stream) =>
      typeof stream === 'object' ? this.#join(stream, socket) : abort(socket),
    );
  }

  #dial(stream: ServerHttp2Stream, port: number, [host, ...others]: string[] = ['127.0.0.1', '::1']): void {
    const socket = connect({ ...SOCKET_OPTIONS, host, port });
    const failed = (): void => {
      if (others.length > 0) this.#dial(stream, port, others);
      else if (!stream.destroyed) stream.respond({ ':status': 502 }, { endStream: true });
    };
    socket.once('error', failed).once('connect', () => this.#join(stream, socket.off('error', failed)));
  }

  #join(stream: ServerHttp2Stream, socket: Socket): void {
    if (stream.destroyed) return void abort(socket);
    const joined = this.#link?.joined;
    const id = stream.id as number;
    accept(stream);
    joined?.set(id, { stream, socket });
    stream.once('close', () => joined?.delete(id));
    splice(stream, socket);
  }
}

/** Without `cut`, the program still gets all that the host sent, and then an end. */
function close(pair: { stream: ServerHttp2Stream; socket: Socket } | undefined, cut: boolean): void {
  if (!pair) return;
  const { stream, socket } = pair;
  if (cut) return void abort(socket);
  stream.end();
  // By then all that the host sent has been written to the socket.
  if (stream.readableEnded) closeAfterFlush(socket);
  else stream.once('end', () => closeAfterFlush(socket));
}
