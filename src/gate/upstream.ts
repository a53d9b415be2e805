import { Agent, type ClientRequest, type IncomingMessage, request as requestHttp1 } from 'node:http';
import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  connect as connectHttp2,
  constants,
  type IncomingHttpStatusHeader,
} from 'node:http2';
import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { type Endpoint, formatEndpoint } from '../core/hostname.ts';
import { abort, wasCut } from '../core/splice.ts';
import { KiB, MiB } from '../core/units.ts';
import { dial, httpProxyOf, proxyOf } from './dial.ts';
import {
  type BodySink,
  endToEnd,
  flattened,
  type Header,
  type HttpReply,
  type HttpRequest,
  headersOf,
  MAX_HEAD_BYTES,
  merged,
  valuesOf,
  without,
} from './http-message.ts';
import { http1Sink } from './http1-guest.ts';
import { http2Body, http2Sink } from './http2-guest.ts';
import { insulated } from './insulated.ts';
import type { Passage } from './passage.ts';
import { proxyHeaders } from './proxy-handshake.ts';

/** For a guest that speaks HTTP/2 to a server that does not. */
const MAX_IDLE_SOCKETS = 16;
const HTTP2_OPTIONS = {
  settings: { enablePush: false, initialWindowSize: 256 * KiB },
  maxHeaderListPairs: 1000,
  maxSessionMemory: 64,
};
/** With other methods, Node would announce a body for a request that has none. */
const BODILESS = new Set(['GET', 'HEAD', 'DELETE', 'OPTIONS', 'TRACE']);

/** A request on its way. */
export interface Sending {
  sink: BodySink;
  reply: Promise<HttpReply>;
  /** The server may have closed the connection just as it was used again, which clients know to retry. */
  reused(): boolean;
  /** It failed, and sending it again can do no harm. */
  repeatable(): boolean;
  abort(): void;
}

export interface Route {
  tls: boolean;
  via: Endpoint | undefined;
  /** Already connected, and not yet used. */
  spare?: Socket;
}

/** Once a reply is complete, Node no longer tells its request that there is room to write. */
function keepDraining(sent: ClientRequest, { socket }: IncomingMessage): void {
  const drained = (): boolean => sent.emit('drain');
  socket.on('drain', drained);
  sent.once('close', () => socket.off('drain', drained));
}

/** A session that ends destroys its streams, even one whose whole body has come and waits for a slow guest. */
function outlasting(stream: ClientHttp2Stream): Readable {
  const body = new Readable({ read: () => void stream.resume() }).on('error', () => {});
  const finish = (): void => {
    stream.off('end', finish).off('close', finish).off('data', pass);
    if (wasCut(stream)) return void body.destroy();
    for (let chunk = stream.read(); chunk; chunk = stream.read()) body.push(chunk);
    body.push(null);
  };
  const pass = (chunk: Buffer): unknown => body.push(chunk) || stream.pause();
  stream.on('data', pass).on('end', finish).on('close', finish);
  return body;
}

/** The server's side of a conversation. It speaks HTTP/2 if the guest does and the server can. */
export class Upstream {
  readonly #passage: Passage;
  readonly #route: Route;
  readonly #agent = new Agent({ keepAlive: true, maxFreeSockets: MAX_IDLE_SOCKETS });
  readonly #http2Sockets = new Set<Socket>();
  #spare: Socket | undefined;
  #session: Promise<ClientHttp2Session | undefined> | undefined;
  #closed = false;

  constructor(passage: Passage, route: Route) {
    this.#passage = passage;
    this.#route = route;
    // A tunnel through a proxy is not what plain requests are sent to.
    if (proxyOf(passage, route.via)) route.spare?.destroy();
    else this.#spare = route.spare;
    const createConnection = (_options: unknown, done: (error: unknown, socket?: Socket) => void): void =>
      void this.#connect('http/1.1').then((socket) => done(null, socket.setDefaultEncoding('latin1')), done);
    Object.assign(this.#agent, { createConnection });
  }

  async send(request: HttpRequest, { http2 }: { http2: boolean }): Promise<Sending> {
    const session = http2 ? await (this.#session ??= this.#openSession()) : undefined;
    return session ? this.#sendHttp2(session, request) : this.#sendHttp1(request);
  }

  close(): void {
    this.#closed = true;
    this.#spare?.destroy();
    this.#agent.destroy();
    // A session would wait for its server to read what is left, or to hang up.
    for (const socket of this.#http2Sockets) socket.destroy();
  }

  async #connect(...protocols: string[]): Promise<Socket> {
    const { tls, via } = this.#route;
    const spare = this.#spare;
    this.#spare = undefined;
    if (spare?.writable && !spare.readableEnded) return spare;
    const socket = await dial(this.#passage, {
      via,
      tls: tls ? protocols : undefined,
      plainHttp: !tls && protocols.length === 1,
    });
    if (!this.#closed) return socket;
    socket.destroy();
    throw new Error();
  }

  /** Undefined if the server speaks only HTTP/1. */
  async #openSession(): Promise<ClientHttp2Session | undefined> {
    const forget = (): undefined => (this.#session = undefined);
    const socket = await this.#connect('h2', 'http/1.1').catch((error) => forget() ?? Promise.reject(error));
    if (this.#route.tls && (socket as TLSSocket).alpnProtocol !== 'h2') return void (this.#spare = socket);
    this.#http2Sockets.add(socket.once('close', () => this.#http2Sockets.delete(socket)));
    const session = connectHttp2('http://upstream', {
      ...HTTP2_OPTIONS,
      createConnection: () => (this.#route.tls ? insulated(socket) : socket),
    });
    const retire = (): void => {
      forget();
      session.off('goaway', retire).off('close', retire);
    };
    session
      .on('error', () => {})
      .on('goaway', retire)
      .on('close', retire);
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(8 * MiB));
    return session;
  }

  #sendHttp2(session: ClientHttp2Session, { method, target, headers, body }: HttpRequest): Sending {
    const own = {
      ':method': method,
      ':path': target,
      ':scheme': this.#route.tls ? 'https' : 'http',
      ':authority': valuesOf(headers, 'host')[0],
    };
    const stream = session.request(
      { ...merged(without(headers, 'host')), ...own },
      { endStream: !body, waitForTrailers: Boolean(body) },
    );
    const reply = new Promise<HttpReply>((resolve, reject) => {
      stream.on('error', reject).once('close', reject);
      stream.once('response', (fields: IncomingHttpStatusHeader, flags: number, raw: string[] = []) => {
        const replyBody = http2Body(stream, flags);
        if (replyBody) replyBody.stream = outlasting(stream);
        else stream.resume();
        resolve({ status: fields[':status'] as number, headers: endToEnd(raw), body: replyBody });
      });
    });
    return {
      sink: http2Sink(stream),
      reply,
      reused: () => false,
      repeatable: () => stream.rstCode === constants.NGHTTP2_REFUSED_STREAM,
      abort: () => abort(stream),
    };
  }

  #sendHttp1({ method, target, headers: given, body, upgrade }: HttpRequest): Sending {
    const { tls, via } = this.#route;
    const proxy = tls ? undefined : httpProxyOf(this.#passage, via);
    const headers: Header[] = [...given, ...(proxy ? Object.entries(proxyHeaders(proxy)) : [])];
    if (upgrade) headers.push(['Connection', 'Upgrade'], ['Upgrade', upgrade]);
    if (valuesOf(given, 'content-length').length === 0) {
      if (body) headers.push(['Transfer-Encoding', 'chunked']);
      else if (!BODILESS.has(method)) headers.push(['Content-Length', '0']);
    }
    const path = proxy ? `http://${formatEndpoint(this.#passage, 80)}${target}` : target;
    const sent = requestHttp1({
      agent: this.#agent,
      method,
      path,
      headers: flattened(headers, { chunked: valuesOf(headers, 'transfer-encoding').length > 0 }) as never,
      maxHeaderSize: MAX_HEAD_BYTES,
    });
    sent.maxHeadersCount = 0;
    if (body?.invite) sent.once('continue', body.invite);
    if (body?.stream.readableLength === 0) sent.flushHeaders();
    const reply = new Promise<HttpReply>((resolve, reject) => {
      const head = ({ statusCode = 0, statusMessage }: IncomingMessage) => ({
        status: statusCode,
        statusText: statusMessage,
      });
      sent.on('error', reject).once('close', reject);
      sent.once('response', (stream) => {
        if (body && !sent.writableEnded) keepDraining(sent, stream);
        // Node would take a reset for the end of a body that has no length.
        sent.once('error', (error) => stream.complete || stream.destroy(error));
        const replyBody = { stream: stream.on('error', () => {}), trailers: () => headersOf(stream.rawTrailers) };
        resolve({ ...head(stream), headers: endToEnd(stream.rawHeaders), body: replyBody });
      });
      if (!upgrade) return;
      sent.once('upgrade', (message, socket, early) => {
        socket.pause().unshift(early);
        resolve({ ...head(message), headers: headersOf(message.rawHeaders), body: undefined, socket });
      });
    });
    const repeatable = (): boolean => sent.reusedSocket && (method === 'GET' || method === 'HEAD');
    return {
      sink: http1Sink(sent),
      reply,
      reused: () => sent.reusedSocket,
      repeatable,
      abort: () => void sent.destroy(),
    };
  }
}
