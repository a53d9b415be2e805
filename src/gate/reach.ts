import { once } from 'node:events';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import type { Endpoint, Host } from '../core/hostname.ts';
import type { UpstreamProxy } from '../policy/gate-settings.ts';
import type { Dialer } from './dialer.ts';
import { passThrough } from './proxy-handshake.ts';

const CONNECT_TIMEOUT_MS = 30_000;
const OPTIONS = {
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
  autoSelectFamily: true,
  autoSelectFamilyAttemptTimeout: 2000,
};

/** On whose behalf a connection is made: a guest's passage, or a request of the server's own. */
export interface Errand {
  target: Endpoint;
  dialer: Dialer;
  signal: AbortSignal;
  /** Takes a socket, to close it when the errand is over. */
  own(socket: Socket): void;
  /** Counts a connection, and gives what to call when it has closed. */
  count?(): () => void;
  /** The target's addresses that may be dialled. Nothing resolves its name again after this. */
  checkedAddresses?(): Promise<Host[]>;
}

export interface Wanted {
  via: Endpoint | undefined;
  /** The protocols to offer, if we are to speak TLS ourselves. */
  tls?: string[];
  /** Plain HTTP, which an HTTP proxy takes request by request. Many allow CONNECT only to port 443. */
  plainHttp?: boolean;
}

async function ready<S extends Socket>(errand: Errand, socket: S, event: string): Promise<S> {
  errand.own(socket);
  const overdue = setTimeout(
    () => socket.destroy(Object.assign(new Error(), { code: 'ETIMEDOUT' })),
    CONNECT_TIMEOUT_MS,
  );
  await once(socket, event, { signal: errand.signal }).finally(() => clearTimeout(overdue));
  return socket;
}

function secure(errand: Errand, socket: Socket, host: Host, protocols: string[]): Promise<Socket> {
  return ready(errand, errand.dialer.secure(socket, host, protocols), 'secureConnect');
}

/** `addresses` stand in for a lookup of the host. */
function open(errand: Errand, { host, port }: Endpoint, addresses?: Host[]): Promise<Socket> {
  const lookup: LookupFunction | undefined =
    addresses &&
    ((_name, _options, found) =>
      found(
        null,
        addresses.map((address) => ({ address, family: isIP(address) })),
      ));
  errand.signal.throwIfAborted();
  const release = errand.count?.();
  const socket = connect({ host, port, lookup, ...OPTIONS });
  if (release) socket.once('close', release);
  return ready(errand, socket, 'connect');
}

async function openProxied(errand: Errand, proxy: UpstreamProxy, { plainHttp }: Wanted): Promise<Socket> {
  // Behind a proxy, outside names often resolve only there. One that does resolve here is still checked.
  await errand.checkedAddresses?.().catch((error) => error.code === 'denied' && Promise.reject(error));
  const raw = await open(errand, proxy);
  const socket = proxy.protocol === 'https' ? await secure(errand, raw, proxy.host, ['http/1.1']) : raw;
  if (plainHttp && proxy.protocol !== 'socks5') return socket;
  const overdue = setTimeout(() => socket.destroy(), CONNECT_TIMEOUT_MS);
  try {
    await passThrough(socket, proxy, errand.target);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(overdue);
  }
}

/** A connection to the errand's target: at `via`, or else through the proxy, or else at a checked address. */
export async function reach(errand: Errand, wanted: Wanted, proxy: UpstreamProxy | undefined): Promise<Socket> {
  const { target } = errand;
  const { via, tls } = wanted;
  const socket = via
    ? await open(errand, via)
    : await (proxy ? openProxied(errand, proxy, wanted) : open(errand, target, await errand.checkedAddresses?.()));
  // A tunnel's two directions end apart.
  socket.allowHalfOpen = !tls && !wanted.plainHttp;
  return tls ? secure(errand, socket, target.host, tls) : socket;
}
