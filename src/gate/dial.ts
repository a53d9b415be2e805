import type { Socket } from 'node:net';
import { StockadeError } from '../core/errors.ts';
import { type Endpoint, formatEndpoint, type Host, parseEndpoint } from '../core/hostname.ts';
import type { UpstreamProxy } from '../policy/gate-settings.ts';
import type { Passage } from './passage.ts';
import { type Errand, reach, type Wanted } from './reach.ts';
import { sealedOff, unreachable } from './refusal.ts';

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

/** A connection to the passage's host, which ends with the passage. */
export async function dial(passage: Passage, wanted: Wanted): Promise<Socket> {
  if (passage.gate.sealed) throw sealedOff();
  const { via } = wanted;
  const proxy = proxyOf(passage, via);
  passage.relyOn(`proxy ${Boolean(via)}`, () => JSON.stringify(proxyOf(passage, via)) === JSON.stringify(proxy));
  const errand: Errand = {
    target: passage,
    dialer: passage.gate.dialer,
    signal: passage.signal,
    own: (socket) => passage.own(socket),
    count: () => passage.gate.upstreamSockets.take(),
    checkedAddresses: () => checkedAddresses(passage),
  };
  try {
    return await reach(errand, wanted, proxy);
  } catch (error) {
    throw unreachable(formatEndpoint(passage), error);
  }
}
