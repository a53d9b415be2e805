import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import type { LiveConfig } from '../../config/live-config.ts';
import { StockadeError } from '../../core/errors.ts';
import { VERSION } from '../../core/version.ts';
import { Scrubber } from '../../gate/scrubber.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import type { BrokerCall } from '../broker-call.ts';
import { Connections, type ProviderAgent } from './connections.ts';
import { callerKeyFor, lacksKey, type Named } from './routing.ts';
import { BETAS, undated } from './vocabulary.ts';

/** A reasoning model, or a local one that is loading, may say nothing for a long time. */
const SILENCE_MS = 30 * 60_000;
/** Codex says with this that its tools stand among the input. */
const CODEX_LITE = 'x-openai-internal-codex-responses-lite';

/** One request to a provider, with its key. */
export class Line {
  /** Until this is so, the provider cannot have heard of the request. */
  isConnected = false;
  readonly name: string;
  readonly scrubber: Scrubber;
  readonly #url: string;
  readonly #agent: ProviderAgent;
  readonly #headers: OutgoingHttpHeaders;

  constructor({ name, provider }: Named, agent: ProviderAgent, headers: OutgoingHttpHeaders, scrubber: Scrubber) {
    this.name = name;
    this.scrubber = scrubber;
    this.#url = provider.url;
    this.#agent = agent;
    this.#headers = headers;
  }

  /** With no body, it is a GET. It follows no redirect. */
  send(path: string, body: Buffer | undefined, signal: AbortSignal): Promise<IncomingMessage> {
    const url = new URL(this.#url + path);
    const headers = { ...this.#headers, Host: url.host, ...(body && { 'Content-Type': 'application/json' }) };
    const method = body ? 'POST' : 'GET';
    const outgoing = request({
      agent: this.#agent,
      method,
      path: url.pathname + url.search,
      headers,
      signal,
      timeout: SILENCE_MS,
    });
    outgoing.end(body);
    return this.#replyTo(outgoing);
  }

  /** Apart from `send`, so that no listener keeps the body in memory. */
  #replyTo(outgoing: ReturnType<typeof request>): Promise<IncomingMessage> {
    outgoing.once('socket', (socket) => {
      this.isConnected = true;
      socket.setTimeout(SILENCE_MS);
    });
    outgoing.once('timeout', () => outgoing.destroy(Object.assign(new Error(), { code: 'ETIMEDOUT' })));
    return new Promise((resolve, reject) => outgoing.once('response', resolve).on('error', reject));
  }

  /** It quotes nothing that the provider wrote. */
  failure(cause: unknown): StockadeError {
    if (cause instanceof StockadeError && this.isConnected) return cause;
    const code = (cause as NodeJS.ErrnoException).code ?? 'cut off';
    if (this.isConnected) return this.fault(`broke off its reply (${code})`);
    return this.fault(`cannot be reached (${code})`, `Check that it runs, at providers.${this.name}.url.`);
  }

  fault(what: string, hint?: string): StockadeError {
    return new StockadeError('unavailable', `The provider "${this.name}" ${what}`, { hint });
  }
}

/** The way to providers. Of the guest's headers, only the API's version and known betas go with a request. */
export class Upstream {
  readonly #config: LiveConfig;
  readonly #secrets: Secrets;
  readonly #connections = new Connections();
  readonly #scrubbers = new WeakMap<object, { key: string; scrubber: Scrubber }>();

  constructor(config: LiveConfig, secrets: Secrets) {
    this.#config = config;
    this.#secrets = secrets;
  }

  /** Call it only once the decider has allowed the call. */
  async lineTo(call: BrokerCall, named: Named): Promise<Line> {
    const { name, provider } = named;
    if (lacksKey(call, named)) {
      throw new StockadeError('denied', `There is no key for the provider "${name}"`, {
        hint: `Give the session one, or add:  providers: { ${name}: { key: { env: ${name.toUpperCase()}_API_KEY } } }`,
      });
    }
    const agent = this.#connections.agentFor(provider.url, this.#config.current.gate);
    const callerKey = callerKeyFor(call, name);
    const key = (callerKey || (await this.#operatorKey(call, named, agent))).trim();
    if (/[^ -~]/.test(key))
      throw new StockadeError('invalid_argument', `The key for "${name}" is not one line of ASCII`);
    const headers = {
      'User-Agent': `Stockade/${VERSION}`,
      Accept: 'application/json',
      'Accept-Encoding': 'identity',
      ...(provider.api === 'openai' ? openaiHeaders(call, key) : anthropicHeaders(call, key)),
    };
    return new Line(named, agent, headers, this.#scrubberOf(callerKey ? call.sandbox : provider, key));
  }

  close(): void {
    this.#connections.close();
  }

  async #operatorKey(call: BrokerCall, { provider: { key } }: Named, { target }: ProviderAgent): Promise<string> {
    if (!key || 'sensitive' in key) return key?.sensitive ?? '';
    return this.#secrets.credential(call.sandbox.record, {
      source: key,
      by: 'policy',
      host: target.host,
      port: target.port,
    });
  }

  #scrubberOf(owner: object, key: string): Scrubber {
    const kept = this.#scrubbers.get(owner);
    if (kept?.key === key) return kept.scrubber;
    const scrubber = new Scrubber([key]);
    this.#scrubbers.set(owner, { key, scrubber });
    return scrubber;
  }
}

/** Clients send flags for what they might use. An unknown one is left out, and a field that needs it is refused. */
function betasOf({ request, policy }: BrokerCall, header: string): OutgoingHttpHeaders {
  const asked = String(request.headers[header] ?? '')
    .split(',')
    .map((beta) => beta.trim());
  const kept = asked.filter((beta) => BETAS.has(undated(beta)) || policy.models?.betas?.includes(beta));
  return kept.length > 0 ? { [header]: kept.join(',') } : {};
}

function openaiHeaders(call: BrokerCall, key: string): OutgoingHttpHeaders {
  const lite = call.request.headers[CODEX_LITE] === 'true' && { [CODEX_LITE]: 'true' };
  return { ...(key && { Authorization: `Bearer ${key}` }), ...lite, ...betasOf(call, 'openai-beta') };
}

function anthropicHeaders(call: BrokerCall, key: string): OutgoingHttpHeaders {
  const version = /^\d{4}-\d\d-\d\d$/.exec(String(call.request.headers['anthropic-version']))?.[0] ?? '2023-06-01';
  return { ...(key && { 'X-Api-Key': key }), 'anthropic-version': version, ...betasOf(call, 'anthropic-beta') };
}
