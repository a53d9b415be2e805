import {
  ALL_PORTS,
  formatDestination,
  hasPort,
  type Problem,
  parseDestination,
  parseGrant,
} from '../policy/destination.ts';

/** One entry of a secret's hosts, in its one spelling. */
export function parseBoundHost(given: string): { host: string } | Problem {
  const parsed = parseGrant(given);
  if ('problem' in parsed) return parsed;
  if (parsed.host === '*' || parsed.host.includes('/'))
    return { problem: 'expected a name, *.name or one address; a secret cannot be bound to all hosts, or to a range' };
  return { host: formatDestination(parsed) };
}

/** Whether `hosts` covers all that `wanted`, a host or `*.name`, matches. With no port, it need only do so on some port. */
export function listsHost(hosts: string[], wanted: string, port: number | undefined): boolean {
  const target = parseDestination(wanted);
  if ('problem' in target) return false;
  return hosts.map(parseDestination).some((entry) => {
    if ('problem' in entry || (port !== undefined && !hasPort(entry.ports ?? ALL_PORTS, port))) return false;
    return entry.host.startsWith('*.') ? target.host.endsWith(entry.host.slice(1)) : target.host === entry.host;
  });
}
