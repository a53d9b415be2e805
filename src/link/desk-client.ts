import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { type ConnectionOptions, connect, type DetailedPeerCertificate, type TLSSocket } from 'node:tls';
import { type PlainError, StockadeError } from '../core/errors.ts';
import { FrameReader } from '../core/frame-stream.ts';
import { jsonFrame } from '../core/frames.ts';
import { sha256 } from '../core/ids.ts';
import { within } from '../core/time-limit.ts';
import { MiB } from '../core/units.ts';
import { REPLICA_HOST } from './peers.ts';
import { ALPN, type DeskRequest } from './protocol.ts';

export interface Address {
  host: string;
  port: number;
}

/** A replica that has stopped, or has no leader to relay to, accepts and says nothing. Another may do better. */
const CONNECT_TIMEOUT_MS = 3000;
const DESK_TIMEOUT_MS = 15_000;
const MAX_CHAIN_LENGTH = 8;

export async function dialPort(
  address: Address,
  protocol: keyof typeof ALPN,
  tls: ConnectionOptions,
): Promise<TLSSocket> {
  const socket = connect({ ...address, ...tls, ALPNProtocols: [ALPN[protocol]] }).on('error', () => {});
  try {
    await within(CONNECT_TIMEOUT_MS, 'Connecting', once(socket, 'secureConnect'));
    return socket.setNoDelay();
  } catch (cause) {
    socket.destroy();
    throw new StockadeError('unavailable', StockadeError.from(cause).message, { cause });
  }
}

export async function askDesk<Reply>(address: Address, tls: ConnectionOptions, request: DeskRequest): Promise<Reply> {
  const socket = await dialPort(address, 'desk', tls);
  try {
    socket.write(jsonFrame('message', request));
    const frame = await within(DESK_TIMEOUT_MS, 'The answer', new FrameReader(socket, MiB).next());
    if (frame?.kind === 'done') return frame.value as Reply;
    if (frame?.kind === 'error') throw StockadeError.revive(frame.value as PlainError);
    throw new StockadeError('unavailable', 'The connection was closed');
  } finally {
    socket.destroy();
  }
}

/** Gives the CA with this fingerprint, in PEM. Nothing is sent on this connection, and the next is verified against that CA. */
export async function fetchAuthority(address: Address, fingerprint: string): Promise<string> {
  const socket = await dialPort(address, 'desk', { servername: REPLICA_HOST, rejectUnauthorized: false });
  let shown: DetailedPeerCertificate | undefined = socket.getPeerCertificate(true);
  socket.destroy();
  for (let depth = 0; shown?.raw && depth < MAX_CHAIN_LENGTH; depth++, shown = shown.issuerCertificate)
    if (sha256(shown.raw) === fingerprint) return new X509Certificate(shown.raw).toString();
  throw new StockadeError('unauthenticated', 'What answers there is not the cluster that made this token', {
    hint: "Check that --join names the workers' port, with no proxy that ends TLS. After a change of CA, make a new token.",
  });
}
