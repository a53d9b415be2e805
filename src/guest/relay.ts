import type { ServerHttp2Stream } from 'node:http2';
import { connect, type Socket } from 'node:net';
import { type Announcement, type Directive, PATHS } from '../channel/protocol.ts';
import { FrameReader } from '../core/frame-stream.ts';
import { jsonFrame } from '../core/frames.ts';
import { CAPTURE, CHROMIUM } from '../core/host-paths.ts';
import { abort, closeAfterFlush, splice } from '../core/splice.ts';
import { parseQuery, RCODE, reply } from './dns.ts';
import { accept } from './exchange.ts';
import type { Destination, Traffic } from './platform.ts';
import { StandIns } from './stand-ins.ts';

export const MAX_UNANSWERED = 4096;
export const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };
const TRIED_AGAIN = `.${CHROMIUM.searchDomain}`;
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
export class Relay implements Traffic {
  readonly #standIns: StandIns;
  readonly #sockets = new Set<Socket>();
  /** Programs ask for IPv4 and IPv6 at once, and that is one attempt. */
  readonly #lookups = new Map<string, Promise<unknown>>();
  #link: Link | undefined;
  #announced = 0;

  constructor(standInPrefix: string | undefined) {
    this.#standIns = new StandIns(standInPrefix);
  }

  async asked(packet: Buffer): Promise<Buffer | undefined> {
    const query = parseQuery(packet);
    if (!query) return undefined;
    const { name } = query;
    // The gate decides each connection by its name, so an address grants nothing.
    if (name.endsWith(TRIED_AGAIN)) {
      const address = this.#standIns.addressOf(name.slice(0, -TRIED_AGAIN.length));
      return reply(query, RCODE.ok, query.wantsAddress ? address : undefined);
    }
    // No address has a name, and asking for one is no attempt to get out.
    const allowed = /(^|\.)(arpa|localhost)$|^$/.test(name) ? false : await this.#lookUp(name);
    const rcode = allowed === undefined ? RCODE.failure : allowed ? RCODE.ok : RCODE.noSuchName;
    return reply(query, rcode, allowed && query.wantsAddress ? this.#standIns.addressOf(name) : undefined);
  }

  connected(socket: Socket, to: Destination): void {
    this.#track(socket.on('error', () => {}));
    const address = to.address?.replace(/^::ffff:(?=\d+\.)/, '') ?? '';
    const name = this.#standIns.nameOf(address);
    if (!name && (!address || address.startsWith('127.') || OWN_ADDRESSES.has(address))) return void abort(socket);
    this.#announce({ host: name ?? address, port: to.port }, (stream) =>
      typeof stream === 'object' ? this.#join(stream, socket) : abort(socket),
    );
  }

  async resetAll(): Promise<void> {
    const closing = [...this.#sockets].map((socket) => new Promise((resolve) => socket.once('close', resolve)));
    for (const socket of this.#sockets) abort(socket);
    await Promise.all(closing);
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

  #lookUp(host: string): Promise<unknown> {
    const lookup =
      this.#lookups.get(host) ??
      new Promise((resolve) => this.#announce({ host }, resolve)).finally(() => this.#lookups.delete(host));
    this.#lookups.set(host, lookup);
    return lookup;
  }

  #track(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket.once('close', () => this.#sockets.delete(socket));
  }

  #dial(stream: ServerHttp2Stream, port: number, [host, ...others]: string[] = ['127.0.0.1', '::1']): void {
    const socket = this.#track(connect({ ...SOCKET_OPTIONS, host, port }));
    const failed = (): void => {
      if (others.length > 0) this.#dial(stream, port, others);
      else if (!stream.destroyed) stream.respond({ ':status': 502 }, { endStream: true });
    };
    socket.once('error', failed).once('connect', () => this.#join(stream, socket.off('error', failed)));
  }

  #join(stream: ServerHttp2Stream, socket: Socket): void {
    if (stream.destroyed) return void abort(socket);
    if (socket.destroyed) return void abort(stream);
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
