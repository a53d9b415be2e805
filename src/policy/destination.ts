import { isAddress, parseHost, parseWrittenHost } from '../core/hostname.ts';
import { bitsOf, isNumeric } from './host-index.ts';
import { PRESET_NAMES, type PresetName, type Rule } from './network.ts';
import { isOverPublicSuffix } from './public-suffix.ts';

export type Destination = Pick<Rule, 'host' | 'ports'>;
export type Ports = NonNullable<Rule['ports']>;

/** Why some text is refused, and what to write instead. */
export interface Problem {
  problem: string;
}

export const ALL_PORTS: Ports = [[1, 65_535]];
export const WEB_PORTS: Ports = [
  [80, 80],
  [443, 443],
];
export const PORTS_PROBLEM = 'expected a port from 1 to 65535, a span such as 8000-8100, or *';
const MAX_LENGTH = 300;
const HOST_PROBLEM = 'expected a name, *.name, *, an address or a range, such as api.example.com or 10.0.0.0/8:5432';

export function portsOf({ ports, verdict }: Pick<Rule, 'ports' | 'verdict'>): Ports {
  return ports ?? (verdict === 'deny' ? ALL_PORTS : WEB_PORTS);
}

export function hasPort(ports: Ports, port: number): boolean {
  return ports.some(([first, last]) => first <= port && port <= last);
}

export function sharePort(some: Ports, others: Ports): boolean {
  return some.some(([first, last]) => others.some(([from, to]) => first <= to && from <= last));
}

/** The ports of `wanted` that are not in `taken`. */
export function portsBeyond(wanted: Ports, taken: Ports): Ports {
  const sorted = taken.toSorted(([a], [b]) => a - b);
  return wanted.flatMap(([first, last]) => {
    const left: Ports = [];
    let next = first;
    for (const [from, to] of sorted) {
      if (from > last) break;
      if (from > next) left.push([next, from - 1]);
      next = Math.max(next, to + 1);
    }
    return next <= last ? [...left, [next, last]] : left;
  });
}

export function parseSpan(text: string): Ports[number] | undefined {
  if (text === '*') return [1, 65_535];
  const [, first, last = first] = /^([1-9]\d{0,4})(?:-([1-9]\d{0,4}))?$/.exec(text) ?? [];
  return Number(first) <= Number(last) && Number(last) <= 65_535 ? [Number(first), Number(last)] : undefined;
}

export function formatSpan([first, last]: Ports[number]): string {
  return first === last ? String(first) : last - first === 65_534 ? '*' : `${first}-${last}`;
}

/** With one span at most, as `parseDestination` gives. */
export function formatDestination({ host, ports }: Destination): string {
  return ports?.[0] ? `${host.includes(':') ? `[${host}]` : host}:${formatSpan(ports[0])}` : host;
}

/** A pattern of hosts, and after it `:port`, `:first-last` or `:*`. IPv6 needs brackets before a port. */
export function parseDestination(text: string): Destination | Problem {
  if (text.length > MAX_LENGTH) return { problem: HOST_PROBLEM };
  if (text.includes('://')) return { problem: 'expected a host with no scheme or path, such as api.example.com' };
  const split = /^\[([^\]]*:[^\]]*)\](?::(.*))?$/.exec(text) ?? /^([^:]*|[^/]*\/\d+):([^:]*)$/.exec(text);
  const [, written = text, span] = split ?? [];
  const host = written.includes('/') ? parseRange(written) : parsePattern(written);
  if (typeof host !== 'string') return host;
  if (span === undefined) return { host };
  const ports = parseSpan(span);
  return ports ? { host, ports: [ports] } : { problem: PORTS_PROBLEM };
}

function parsePattern(text: string): string | Problem {
  if (text === '*') return text;
  const wild = text.startsWith('*.');
  const name = wild ? text.slice(2) : text;
  if (name.includes('*')) return { problem: 'a * stands only for the first labels of a name, as in *.example.com' };
  const host = parseWrittenHost(name);
  if (!host || (wild && isAddress(host))) return { problem: HOST_PROBLEM };
  return wild ? `*.${host}` : host;
}

function parseRange(text: string): string | Problem {
  const [, written = '', digits] = /^([^/]*)\/(0|[1-9]\d{0,2})$/.exec(text) ?? [];
  const address = parseHost(written);
  if (!address || !isAddress(address)) return { problem: `${HOST_PROBLEM}, with no path` };
  if (written.includes(':') !== address.includes(':')) return { problem: 'expected this range written as IPv4' };
  const bits = bitsOf(address);
  const length = Number(digits);
  if (length > bits.length) return { problem: `expected at most /${bits.length}` };
  if (bits.includes('1', length)) {
    return { problem: `expected the first address of the range before /${length}, or one address with no /${length}` };
  }
  return length === bits.length ? address : `${address}/${length}`;
}

/** For what grants something: a wildcard must not take in the names of strangers. */
export function parseGrant(text: string): Destination | Problem {
  const parsed = parseDestination(text);
  if ('problem' in parsed || !isOverPublicSuffix(parsed.host)) return parsed;
  return { problem: `anybody can get a name under ${parsed.host.slice(2)}; name the hosts that are needed` };
}

/** As E2B reads its lists: an address has every port, a name those of the web, and 0.0.0.0/0 is everything. */
export function asCallerMeans({ host, ports }: Destination, verdict: 'allow' | 'deny'): Required<Destination> {
  return {
    host: host === '0.0.0.0/0' ? '*' : host,
    ports: ports ?? (isNumeric(host) ? ALL_PORTS : portsOf({ verdict })),
  };
}

/** Undefined if the text is not about a preset at all. */
export function parsePreset(text: string): { preset: PresetName } | Problem | undefined {
  if (!/^preset:/i.test(text)) return undefined;
  const preset = PRESET_NAMES.find((name) => `preset:${name}` === text.toLowerCase());
  return preset
    ? { preset }
    : { problem: `expected one of ${PRESET_NAMES.map((name) => `preset:${name}`).join(', ')}` };
}
