import { lookup, Resolver } from 'node:dns/promises';
import { BlockList, isIPv4, type Socket } from 'node:net';
import { networkInterfaces } from 'node:os';
import {
  checkServerIdentity,
  connect as connectTls,
  createSecureContext,
  rootCertificates,
  type SecureContext,
  type TLSSocket,
} from 'node:tls';
import { type Host, isAddress, parseHost } from '../core/hostname.ts';
import type { GateSettings, UpstreamProxy } from '../policy/gate-settings.ts';
import type { Leaf } from './outside.ts';

const MAX_CONTEXTS = 1000;
const OWN_ADDRESSES_TTL_MS = 1000;

/** What all gates of a machine know of its network. */
export class Dialer {
  readonly #contexts = new Map<string, SecureContext>();
  #settings: GateSettings = { trust: [], resolvers: [], noProxy: [] };
  #resolver: Resolver | undefined;
  #trust: SecureContext | undefined;
  #own = { atMs: -Infinity, addresses: [] as Host[] };

  configure(settings: GateSettings): void {
    this.#settings = settings;
    this.#trust = undefined;
    this.#resolver = settings.resolvers.length > 0 ? new Resolver({ timeout: 2000, tries: 2 }) : undefined;
    this.#resolver?.setServers(settings.resolvers);
  }

  /** Starts TLS with a server, which must prove to be `host`. */
  secure(socket: Socket, host: Host, protocols?: string[]): TLSSocket {
    this.#trust ??= createSecureContext({ ca: [...rootCertificates, ...this.#settings.trust] });
    return connectTls({
      socket,
      secureContext: this.#trust,
      servername: isAddress(host) ? undefined : host,
      checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
      rejectUnauthorized: true,
      ALPNProtocols: protocols,
    });
  }

  /** For the guest's side of TLS. */
  contextOf({ key, cert }: Leaf): SecureContext {
    if (this.#contexts.size >= MAX_CONTEXTS) this.#contexts.clear();
    const context = this.#contexts.get(cert) ?? createSecureContext({ key, cert });
    this.#contexts.set(cert, context);
    return context;
  }

  get ownAddresses(): Host[] {
    if (performance.now() - this.#own.atMs > OWN_ADDRESSES_TTL_MS) {
      const all = Object.values(networkInterfaces()).flatMap((addresses = []) => addresses);
      this.#own = { atMs: performance.now(), addresses: all.flatMap(({ address }) => parseHost(address) ?? []) };
    }
    return this.#own.addresses;
  }

  /** IPv4 first, since more hosts can reach it. */
  async resolve(host: Host): Promise<Host[]> {
    if (isAddress(host)) return [host];
    const found = await (this.#resolver ? askServers(this.#resolver, host) : askHost(host));
    return found.flatMap((address) => parseHost(address) ?? []).sort((a, b) => Number(isIPv4(b)) - Number(isIPv4(a)));
  }

  proxyFor(host: Host): UpstreamProxy | undefined {
    const { proxy, noProxy } = this.#settings;
    return proxy && !noProxy.some((entry) => covers(entry, host)) ? proxy : undefined;
  }
}

async function askHost(name: string): Promise<string[]> {
  return (await lookup(name, { all: true })).map(({ address }) => address);
}

async function askServers(resolver: Resolver, name: string): Promise<string[]> {
  const asked = [resolver.resolve4(name), resolver.resolve6(name)];
  const found = (await Promise.all(asked.map((answer) => answer.catch(() => [])))).flat();
  return found.length > 0 ? found : (asked[0] as Promise<string[]>);
}

function covers(entry: string, host: Host): boolean {
  const [base = '', bits] = entry.split('/');
  if (bits === undefined) return entry === '*' || `.${host}`.endsWith(`.${entry}`);
  const family = (address: string) => (isIPv4(address) ? 'ipv4' : 'ipv6');
  const range = new BlockList();
  range.addSubnet(base, Number(bits), family(base));
  return isAddress(host) && range.check(host, family(host));
}
