import { once } from 'node:events';
import type { Server as HttpServer } from 'node:http';
import { type AddressInfo, createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import type { TLSSocket, Server as TlsServer } from 'node:tls';
import { errnoOf, StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { Services } from './services.ts';

/** The type of the record that opens a handshake. No HTTP method starts with it. */
export const TLS_FIRST_BYTE = 0x16;
const GREETING_TIMEOUT_MS = 60_000;
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };
const CONNECTION_BACKLOG = 4096;

const LISTEN_FAILURES: Record<string, [why: string, hint: string]> = {
  EADDRINUSE: ['it is in use', 'Choose another with --port.'],
  EADDRNOTAVAIL: ['this machine does not have that address', 'Choose another with --listen.'],
  EACCES: [
    'the server is never root',
    'Choose a port above 1023, or lower the sysctl net.ipv4.ip_unprivileged_port_start.',
  ],
};

/** Node gives no other way from the end of a handshake to the socket that it began on. */
export const socketUnder = (secure: TLSSocket): Socket => Reflect.get(secure, '_parent');

/** With `fd`, it takes over a socket that listens already. */
export async function listen(
  options: ListenOptions & { fd?: number },
  accept: (socket: Socket) => void,
  log: Logger,
): Promise<Server> {
  const server = createServer(SOCKET_OPTIONS, accept);
  await once(server.listen({ ...options, backlog: CONNECTION_BACKLOG }), 'listening').catch((error: unknown) => {
    if (options.path) throw error;
    const [why, hint] = LISTEN_FAILURES[errnoOf(error) ?? ''] ?? [StockadeError.from(error).message];
    throw new StockadeError('unavailable', `Cannot listen on port ${options.port} of ${options.host}: ${why}`, {
      hint,
    });
  });
  return server.on('error', (error) => log('a connection was not accepted', error));
}

/** Feeds one HTTP server from a port that takes both HTTP and TLS, and from the CLI's socket. */
export class Listener {
  readonly #services: Services;
  readonly #http: HttpServer;
  readonly #servers: Server[] = [];
  /** The HTTP server forgets a connection that has been upgraded, and never knew one that is still silent. */
  readonly #sockets = new Set<Socket>();
  #tls: Promise<TlsServer> | undefined;
  #renewAtMs = Infinity;

  constructor(services: Services, http: HttpServer) {
    this.#services = services;
    this.#http = http;
    // Node enforces no timeouts until it has seen this.
    http.emit('listening');
  }

  /** Gives the port. */
  async onPort(options: ListenOptions): Promise<number> {
    const server = await this.#listen(options, (socket) => this.accept(socket));
    return (server.address() as AddressInfo).port;
  }

  async onPath(path: string): Promise<void> {
    await this.#listen({ path }, (socket) => this.#http.emit('connection', this.#track(socket)));
  }

  /** Takes a client's connection, of which nothing has been read. */
  accept(socket: Socket): void {
    if (!this.#keep(socket)) return;
    const giveUp = (): void => void socket.destroy();
    socket.setTimeout(GREETING_TIMEOUT_MS, giveUp).once('end', giveUp);
    socket.once('data', (first: Buffer) => {
      socket.setTimeout(0, giveUp).off('end', giveUp).pause().unshift(first);
      if (first[0] === TLS_FIRST_BYTE) return void this.#secure(socket);
      this.#http.emit('connection', socket);
      socket.resume();
    });
  }

  async close(): Promise<void> {
    for (const server of this.#servers) server.close();
    await Promise.all([...this.#sockets].map((socket) => new Promise((done) => socket.once('close', done).destroy())));
  }

  async #listen(options: ListenOptions, accept: (socket: Socket) => void): Promise<Server> {
    const server = await listen(options, accept, this.#services.log);
    this.#servers.push(server);
    return server;
  }

  #track(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket));
  }

  /**
   * Having no address is what marks the CLI's socket. A peer that has reset its connection has none either, unless
   * it was read before that, so it is read now, and Node keeps it.
   */
  #keep(socket: Socket): boolean {
    if (this.#track(socket).remoteAddress === undefined) socket.destroy();
    return !socket.destroyed;
  }

  async #secure(socket: Socket): Promise<void> {
    try {
      if (Date.now() >= this.#renewAtMs) this.#tls = undefined;
      this.#tls ??= this.#tlsServer();
      const server = await this.#tls;
      // A client that has no more to send cannot finish a handshake. TLS takes this setting over.
      socket.allowHalfOpen = false;
      if (!socket.destroyed) server.emit('connection', socket);
    } catch (error) {
      this.#tls = undefined;
      this.#services.log('TLS could not be started', error);
      socket.destroy();
    }
  }

  /** A server on loopback may never see TLS, so neither its certificate nor the module is loaded until it does. */
  async #tlsServer(): Promise<TlsServer> {
    const { address, secrets } = this.#services;
    const { tlsCert, tlsKey } = address.settings;
    this.#renewAtMs = Infinity;
    const { cert, key, notAfterMs } =
      tlsCert && tlsKey
        ? { cert: tlsCert, key: tlsKey.sensitive, notAfterMs: Infinity }
        : await secrets.loopbackCertificate();
    this.#renewAtMs = (Date.now() + notAfterMs) / 2;
    const tls = await import('node:tls');
    const options = { cert, key, ALPNProtocols: ['http/1.1'], handshakeTimeout: GREETING_TIMEOUT_MS };
    const server = tls.createServer(options, (socket) => {
      socket.allowHalfOpen = true;
      const { relay, remoteAddress, localAddress } = address.arrivalOf(socketUnder(socket));
      if (relay) address.noteRelayed(socket, { relay, remoteAddress, localAddress, encrypted: true });
      if (this.#keep(socket)) this.#http.emit('connection', socket);
    });
    return server.on('tlsClientError', (_, socket) => socket.destroy());
  }
}
