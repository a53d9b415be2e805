import { StockadeError } from '../core/errors.ts';
import { isAddress, parseEndpoint, parseWrittenHost } from '../core/hostname.ts';
import { decide } from './decide.ts';
import type { CallerNetwork } from './network.ts';
import type { Decision, Policy } from './policy.ts';
import { METHOD, shown } from './wording.ts';

export interface Question {
  method?: string;
  /** A URL, `host[:port]`, or the word `deploy`. */
  target: string;
}

/** Not by `URL`, which would tidy the very spellings of a path that are asked about. */
function parseQuestion({ method, target }: Question) {
  const [, scheme, authority = '', rest = ''] = /^(?:(https?|wss?):\/\/)?([^/?#]*)([^#]*)/i.exec(target) ?? [];
  const tls = !scheme || /s$/i.test(scheme.replace(/^ws/i, ''));
  const written = parseWrittenHost(authority);
  const ascii = authority.replace(/^[^:[]+/, (name) => parseWrittenHost(name) ?? name);
  const port = tls ? 443 : 80;
  const endpoint = written ? { host: written, port } : parseEndpoint(ascii, port);
  if (!endpoint) {
    throw new StockadeError('invalid_argument', 'That is neither a URL of HTTP nor a host', {
      hint: 'Give one such as https://api.example.com/repos, or db.example.com:5432 for any other protocol.',
    });
  }
  if (!scheme && !method && !rest) return { endpoint };
  const name = method?.toUpperCase() ?? (/^ws/i.test(scheme ?? '') ? 'WEBSOCKET' : 'GET');
  if (!METHOD.test(name)) throw new StockadeError('invalid_argument', `${shown(name)} is not a method, such as GET`);
  const request = {
    tls: scheme ? tls : endpoint.port !== 80,
    method: name,
    target: Buffer.from(rest.startsWith('/') ? rest : `/${rest}`).toString('latin1'),
    hasBody: ['POST', 'PUT', 'PATCH'].includes(name),
  };
  return { endpoint, request };
}

/** What the gate would decide. It looks no name up, so it cannot tell that one leads to a private address. */
export function explain(policy: Policy, caller: CallerNetwork, question: Question): Decision {
  if (question.target === 'deploy' && !question.method) return decide(policy, { type: 'deploy' });
  const { endpoint, request } = parseQuestion(question);
  const where = { caller, ...endpoint };
  const connection = decide(policy, { type: 'connect', ...where });
  const isTunnel = connection.verdict === 'allow' && !connection.inspect;
  const decision = request && !isTunnel ? decide(policy, { type: 'request', ...where, ...request }) : connection;
  if (decision.verdict === 'deny') return decision;
  if (isAddress(endpoint.host) && !decision.via) {
    const dial = decide(policy, { type: 'dial', ...where, address: endpoint.host, own: [] });
    if (dial.verdict === 'deny') return dial;
  }
  // A connection that is read passes at once, even where each request on it waits for a person.
  const asks =
    decision.rule === 'unmatched' ||
    policy.network.some(({ label, verdict }) => label === decision.rule && verdict === 'ask');
  return asks ? { ...decision, verdict: 'ask' } : decision;
}
