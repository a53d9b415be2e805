import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { StockadeError } from '../../core/errors.ts';
import type { Scrubber } from '../../gate/scrubber.ts';
import type { ProviderAgent } from './connections.ts';
import type { Hold } from './intake.ts';
import { tryParse } from './json.ts';
import { readWhole } from './relay.ts';
import type { Named } from './routing.ts';

/** A reasoning model, or a local one that is loading, may say nothing for a long time. */
const SILENCE_MS = 30 * 60_000;
const QUESTION_MS = 10_000;

/** One call's way to a provider, with its key. */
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
    this.isConnected = false;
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

  /** For a short question that costs nothing. Gives the answer's JSON. */
  async ask(path: string, body: Buffer | undefined, signal: AbortSignal, hold: Hold): Promise<unknown> {
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const overdue = setTimeout(end, QUESTION_MS);
    signal.addEventListener('abort', end);
    try {
      const reply = await this.send(path, body, ending.signal);
      const answer = await readWhole(reply, this, hold);
      if (reply.statusCode !== 200) throw this.fault(`answered ${reply.statusCode}`);
      return tryParse(answer.toString());
    } catch (error) {
      end();
      throw this.failure(error);
    } finally {
      clearTimeout(overdue);
      signal.removeEventListener('abort', end);
    }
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
