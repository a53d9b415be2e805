import { formatEndpoint } from '../core/hostname.ts';
import { formatDestination, formatSpan, hasPort, WEB_PORTS } from './destination.ts';
import type { NetworkAction, Rule } from './network.ts';
import { patternFor } from './path-readings.ts';
import type { Bundle } from './rule-index.ts';

const MAX_SHOWN = 200;
const MAX_LISTED = 8;

export const METHOD = /^[A-Z][A-Z_-]{0,31}$/;

const shortened = (text: string): string => (text.length > MAX_SHOWN ? `${text.slice(0, MAX_SHOWN)}...` : text);

/** Anybody's text as a string of JSON, and so of YAML, in printable ASCII. */
export function quoted(text: string): string {
  return JSON.stringify(text).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export const shown = (text: string): string => quoted(shortened(text));

export function listed(items: string[]): string {
  const all = [...new Set(items)];
  return all.slice(0, MAX_LISTED).join(', ') + (all.length > MAX_LISTED ? ` and ${all.length - MAX_LISTED} more` : '');
}

/** Bare only where YAML cannot read it as anything but text. */
const scalar = (text: string): string =>
  /^[a-z][\w.-]*$/i.test(text) && !/^(?:true|false|null)$/i.test(text) ? text : quoted(text);

/** An item of `network`, on one line. */
export function ruleLine({ verdict, methods, paths, ...destination }: Omit<Rule, 'label'>): string {
  const keys = [`${verdict}: ${scalar(formatDestination(destination))}`];
  if (methods) keys.push(`methods: [${methods.map(scalar).join(', ')}]`);
  if (paths) keys.push(`paths: [${paths.map(quoted).join(', ')}]`);
  return `- { ${keys.join(', ')} }`;
}

/** The rule to suggest. The ports of the web go without saying. */
export function allowLine(host: string, port = 443, request?: Pick<Rule, 'methods' | 'paths'>): string {
  return ruleLine({ verdict: 'allow', host, ...(!hasPort(WEB_PORTS, port) && { ports: [[port, port]] }), ...request });
}

/** What was tried. It never has the query, which often holds a token. */
export function subjectOf(action: Extract<NetworkAction, { host: unknown }>): string {
  if (action.type === 'resolve') return `Looking up ${action.host}`;
  if (action.type !== 'request') return `A connection to ${formatEndpoint(action)}`;
  const { method, tls, target } = action;
  const origin = `${tls ? 'https' : 'http'}://${formatEndpoint(action, tls ? 443 : 80)}`;
  const path = shortened(patternFor(target));
  return `${METHOD.test(method) ? method : shown(method)} ${origin}${path.startsWith('/') ? '' : ' '}${path}`;
}

export function describePorts(grants: Bundle[]): string {
  const spans = grants.flatMap(({ ports }) => ports).sort(([a], [b]) => a - b);
  return `for this host it allows other ports, such as ${listed(spans.map(formatSpan))}`;
}

/** Such as "for this host it allows GET, and POST with approval". */
export function describeRequests(grants: Bundle[], method: string): string {
  const phrases = ['allow', 'ask'].flatMap((verdict) => {
    const methods = grants
      .filter(({ rule }) => rule.verdict === verdict && !rule.answer)
      .flatMap(({ rule }) => {
        if (rule.downloadOnly) return `only downloads${rule.paths ? ' from the registry' : ''} (${rule.label})`;
        const where = rule.paths && (rule.methods?.includes(method) ?? true) ? ' on other paths' : '';
        return (rule.methods ?? ['requests']).map((name) => name + where);
      });
    return methods.length > 0 ? listed(methods.sort()) + (verdict === 'ask' ? ' with approval' : '') : [];
  });
  return phrases.length > 0 ? `for this host it allows ${phrases.join(', and ')}` : 'no rule allows it';
}
