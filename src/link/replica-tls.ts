import {
  type ConnectionOptions,
  createSecureContext,
  createServer,
  type Server,
  type TLSSocket,
  type TlsOptions,
} from 'node:tls';
import type { Logger } from '../core/logger.ts';
import type { ClusterAuthority } from './authority.ts';
import { newKeyPair } from './key-pair.ts';
import { contextOf, peerOf, towardsReplica } from './peers.ts';

const HANDSHAKE_TIMEOUT_MS = 10_000;
const MIN_WAIT_MS = 500;
/** Timers stand still while a machine is suspended, and cannot wait for weeks. */
const MAX_WAIT_MS = 3_600_000;

/** A replica's own certificate, which it replaces by half of its life at the latest. The key never leaves memory. */
export class ReplicaTls {
  #client!: ConnectionOptions;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  static async start(authority: ClusterAuthority, name: string, log: Logger): Promise<ReplicaTls> {
    const tls = new ReplicaTls();
    await tls.#rotate(authority, name, log);
    return tls;
  }

  /** For `tls.connect`, with a host and a port. Ask anew for each connection. */
  clientOptions(): ConnectionOptions {
    return this.#client;
  }

  /** A server for other replicas alone. Have it listen, or give it sockets with `emit('connection', socket)`. */
  serveReplicas(onReplica: (socket: TLSSocket) => void, options: TlsOptions = {}): Server {
    return this.serve({ ...options, rejectUnauthorized: true }, (socket) => {
      if (peerOf(socket)?.role === 'replica') onReplica(socket);
      else socket.destroy();
    });
  }

  /** A server that asks for a certificate. `peerOf` tells who has connected. */
  serve(options: TlsOptions, onSecure: (socket: TLSSocket) => void): Server {
    // A context that is chosen for each connection follows the rotation, and keeps options that a server's own would drop.
    const SNICallback: TlsOptions['SNICallback'] = (_, use) => use(null, this.#client.secureContext);
    const own = { SNICallback, ca: [], minVersion: 'TLSv1.3', requestCert: true, noDelay: true } satisfies TlsOptions;
    const server = createServer({ handshakeTimeout: HANDSHAKE_TIMEOUT_MS, ...options, ...own });
    // Node leaves a socket open whose handshake has timed out.
    server.on('tlsClientError', (_, socket) => socket.destroy());
    return server.on('secureConnection', (socket) => onSecure(socket.on('error', () => {})));
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  async #rotate(authority: ClusterAuthority, name: string, log: Logger): Promise<void> {
    const { privateKey: key, publicKey } = newKeyPair();
    const { cert, trust, notAfterMs } = await authority.issue({ role: 'replica', name, publicKey });
    const credentials = { key, cert, trust };
    this.#client = { ...towardsReplica(credentials), secureContext: createSecureContext(contextOf(credentials)) };
    const waitMs = Math.min(Math.max((notAfterMs - Date.now()) / 2, MIN_WAIT_MS), MAX_WAIT_MS);
    const again = (): void =>
      void this.#rotate(authority, name, log).catch((error) =>
        log("this replica's certificate was not renewed", error),
      );
    if (!this.#closed) this.#timer = setTimeout(again, waitMs).unref();
  }
}
