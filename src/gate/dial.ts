import { once } from 'node:events';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import { StockadeError } from '../core/errors.ts';
import { type Endpoint, formatEndpoint, type Host, parseEndpoint } from '../core/hostname.ts';
import type { UpstreamProxy } from '../policy/gate-settings.ts';
import type { Passage } from './passage.ts';
import { passThrough } from './proxy-handshake.ts';
import { unreachable } from './refusal.ts';

const CONNECT_TIMEOUT_MS = 30_000;
const OPTIONS = {
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
  autoSelectFamily: true,
  autoSelectFamilyAttemptTimeout: 2000,
};

export interface Wanted {
  via: Endpoint | undefined;
  /** The protocols to offer, if the gate is to speak TLS itself. */
  tls?: string[];
  /** Plain HTTP, which an HTTP proxy takes request by request. Many allow CONNECT only to port 443. */
  plainHttp?: boolean;
}

/** The proxy that a connection would go through. What the operator pinned with `via` goes through none. */
export function proxyOf({ gate, host }: Passage, via: Endpoint | undefined): UpstreamProxy | undefined {
  if (via) return undefined;
  const { address, username, password = '' } = gate.terms.network.egressProxy ?? {};
  if (address === undefined) return gate.dialer.proxyFor(host);
  const login = username ? { sensitive: `${username}:${password}` } : undefined;
  return { ...(parseEndpoint(address) as Endpoint), protocol: 'socks5', login };
}

/** The proxy that plain HTTP is handed to request by request, if there is one. */
export function httpProxyOf(passage: Passage, via: Endpoint | undefined): UpstreamProxy | undefined {
  const proxy = proxyOf(passage, via);
  return proxy?.protocol === 'socks5' ? undefined : proxy;
}

/** The host's addresses that may be dialled. Nothing resolves the name again after this. */
async function checkedAddresses(passage: Passage): Promise<Host[]> {
  const { gate, host, port } = passage;
  const found = await gate.lookups.run(() => passage.signal.throwIfAborted() ?? gate.dialer.resolve(host));
  const own = gate.dialer.ownAddresses;
  const decisions = found.map((address) => passage.decide({ type: 'dial', host, port, address, own }).decision);
  const allowed = found.filter((_, index) => decisions[index]?.verdict !== 'deny');
  if (allowed.length > 0) return allowed;
  const [cause] = decisions;
  if (!cause) throw new Error();
  // The reason names the address, and what a private name leads to is not the guest's to learn.
  const message = `${formatEndpoint(passage)} is denied by policy "${cause.policy}": it leads to an address that is closed`;
  throw new StockadeError('denied', message, { hint: "The sandbox's log has the rule to add.", cause });
}

async function ready<S extends Socket>(passage: Passage, socket: S, event: string): Promise<S> {
  passage.own(socket);
  const overdue = setTimeout(
    () => socket.destroy(Object.assign(new Error(), { code: 'ETIMEDOUT' })),
    CONNECT_TIMEOUT_MS,
  );
  await once(socket, event, { signal: passage.signal }).finally(() => clearTimeout(overdue));
  return socket;
}

function secure(passage: Passage, socket: Socket, host: Host, protocols: string[]): Promise<Socket> {
  return ready(passage, passage.gate.dialer.secure(socket, host, protocols), 'secureConnect');
}

/** `addresses` stand in for a lookup of the host. */
function open(passage: Passage, { host, port }: Endpoint, addresses?: Host[]): Promise<Socket> {
  const lookup: LookupFunction | undefined =
    addresses &&
    ((_name, _options, found) =>
      found(
        null,
        addresses.map((address) => ({ address, family: isIP(address) })),
      ));
  passage.signal.throwIfAborted();
  const release = passage.gate.upstreamSockets.take();
  return ready(passage, connect({ host, port, lookup, ...OPTIONS }).once('close', release), 'connect');
}

async function openProxied(passage: Passage, proxy: UpstreamProxy, { plainHttp }: Wanted): Promise<Socket> {
  // Behind a proxy, outside names often resolve only there. One that does resolve here is still checked.
  await checkedAddresses(passage).catch((error) => error.code === 'denied' && Promise.reject(error));
  const raw = await open(passage, proxy);
  const socket = proxy.protocol === 'https' ? await secure(passage, raw, proxy.host, ['http/1.1']) : raw;
  if (plainHttp && proxy.protocol !== 'socks5') return socket;
  const overdue = setTimeout(() => socket.destroy(), CONNECT_TIMEOUT_MS);
  try {
    await passThrough(socket, proxy, passage);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(overdue);
  }
}

/** A connection to the passage's host, which ends with the passage. */
export async function dial(passage: Passage, wanted: Wanted): Promise<Socket> {
  const { via, tls } = wanted;
  const proxy = proxyOf(passage, via);
  passage.relyOn(`proxy ${Boolean(via)}`, () => JSON.stringify(proxyOf(passage, via)) === JSON.stringify(proxy));
  try {
    const socket = via
      ? await open(passage, via)
      : await (proxy ? openProxied(passage, proxy, wanted) : open(passage, passage, await checkedAddresses(passage)));
    // A tunnel's two directions end apart.
    socket.allowHalfOpen = !tls && !wanted.plainHttp;
    return tls ? await secure(passage, socket, passage.host, tls) : socket;
  } catch (error) {
    throw unreachable(formatEndpoint(passage), error);
  }
}
