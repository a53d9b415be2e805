import { isIP } from 'node:net';

/** A name in small letters with no final dot, or an address in its one canonical spelling, with no brackets. */
export type Host = string & { readonly brand: 'Host' };

export interface Endpoint {
  host: Host;
  port: number;
}

/** The one reading of a host. Undefined for all that is neither a valid name nor an address. */
export function parseHost(text: string): Host | undefined {
  const host = text.toLowerCase().replace(/^\[(.*)\]$|\.$/, '$1');
  return isIP(host) || /^(?=.{1,253}$)([\w-]{1,63}\.)*[a-z][\w-]{0,62}$/.test(host) ? (host as Host) : undefined;
}

export function isAddress(host: Host): boolean {
  return isIP(host) !== 0;
}

/** `host`, `host:port` or `[address]:port`, as in a Host header. */
export function parseEndpoint(text: string, defaultPort?: number): Endpoint | undefined {
  const [, name = '', digits] = /^(\[[^\]]*\]|[^:]*)(?::(\d{1,5}))?$/.exec(text) ?? [];
  const host = parseHost(name);
  const port = digits === undefined ? defaultPort : Number(digits);
  return host && port && port <= 65_535 ? { host, port } : undefined;
}

/** Leaves the port out if it is `defaultPort`. */
export function formatEndpoint({ host, port }: Endpoint, defaultPort?: number): string {
  return (host.includes(':') ? `[${host}]` : host) + (port === defaultPort ? '' : `:${port}`);
}
