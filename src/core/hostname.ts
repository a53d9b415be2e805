import { isIPv4 } from 'node:net';
import { domainToASCII } from 'node:url';

/** A name in small letters with no final dot, or an address in its one canonical spelling, with no brackets. */
export type Host = string & { readonly brand: 'Host' };

export interface Endpoint {
  host: Host;
  port: number;
}

const MAX_NAME_LENGTH = 253;
const NAME = /^(?:[\w-]{1,63}\.)*[\w-]{1,63}$/;
/** Resolvers and URL parsers read what ends in a number as an address: `0x7f.1`, `0177.0.0.1`, `2130706433`. */
const ENDS_IN_NUMBER = /(?:^|\.)(?:\d+|0x[\da-f]*)$/i;

/** The one reading of a host. Undefined for all that is neither a valid name nor an address. */
export function parseHost(text: string): Host | undefined {
  if (text.length > MAX_NAME_LENGTH + 1) return undefined;
  if (text.includes(':')) return parseIPv6(text.replace(/^\[(.*)\]$/, '$1'));
  if (isIPv4(text)) return text as Host;
  const name = text.replace(/\.$/, '');
  // The letters are checked first, since some that are not ASCII have small forms that are.
  if (name.length > MAX_NAME_LENGTH || !NAME.test(name) || ENDS_IN_NUMBER.test(name)) return undefined;
  return name.toLowerCase() as Host;
}

function parseIPv6(text: string): Host | undefined {
  const url = `http://[${text}]`;
  if (!/^[\da-f:.]+$/i.test(text) || !URL.canParse(url)) return undefined;
  const address = new URL(url).hostname.slice(1, -1);
  // To a socket, a mapped address is the IPv4 address.
  const mapped = /^::ffff:(\w+):(\w+)$/.exec(address)?.slice(1);
  const bytes = mapped?.map((group) => Number.parseInt(group, 16)).flatMap((group) => [group >> 8, group & 255]);
  return (bytes?.join('.') ?? address) as Host;
}

/** For what a person writes, where a name may be in any script. On the wire, names are ASCII already. */
export function parseWrittenHost(text: string): Host | undefined {
  if (/^[ -~]*$/.test(text)) return parseHost(text);
  const host = /^[\p{L}\p{M}\p{N}._-]+$/u.test(text) ? parseHost(domainToASCII(text)) : undefined;
  return host && !isAddress(host) ? host : undefined;
}

export function isAddress(host: Host): boolean {
  return host.includes(':') || isIPv4(host);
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

export const isWildcard = (host: string): boolean => host === '0.0.0.0' || host === '::';
