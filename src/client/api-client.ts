import { Agent, type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import { errnoOf, isErrorCode, StockadeError } from '../core/errors.ts';
import { FrameReader, send } from '../core/frame-stream.ts';
import type { Frame } from '../core/frames.ts';

export interface Call {
  query?: Record<string, string | number | undefined>;
  headers?: OutgoingHttpHeaders;
  json?: unknown;
  body?: Iterable<Buffer> | AsyncIterable<Buffer>;
  /** Hangs up. */
  signal?: AbortSignal;
}

export const ADMIN = '/stockade/v1';

/** Any of the server's error bodies. */
export function remoteError({ error_code, code, message }: Record<string, unknown>): StockadeError {
  return new StockadeError([error_code, code].find(isErrorCode) ?? 'internal', String(message));
}

function readText(response: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = '';
    response.setEncoding('utf8').on('data', (piece: string) => (text += piece));
    response.once('end', () => resolve(text)).once('error', () => reject(connectionLost()));
  });
}

export function connectionLost(): StockadeError {
  return new StockadeError('unavailable', 'The connection to the server was lost');
}

/** Speaks to a server through `node:http`, which loads far faster than `fetch`. */
export class ApiClient {
  readonly url: string;
  readonly key: string;
  readonly #request: typeof request;
  readonly #agent: Agent;
  readonly #keyHint: string | undefined;

  /** `socketPath` is dialled in place of the URL's port. `keyHint` replaces the server's advice when it refuses the key. */
  constructor(url: string, key: string, { socketPath, keyHint }: { socketPath?: string; keyHint?: string } = {}) {
    this.#keyHint = keyHint;
    this.url = url;
    this.key = key;
    const transport = url.startsWith('https:') ? createRequire(import.meta.url)('node:https') : { request, Agent };
    this.#request = transport.request;
    this.#agent = new transport.Agent({ keepAlive: true, ...(socketPath && { socketPath }) });
  }

  /** Gives a successful reply as it begins, and throws any other. */
  async open(method: string, path: string, call: Call = {}): Promise<IncomingMessage> {
    const { query = {}, headers, json, body, signal } = call;
    signal?.throwIfAborted();
    const url = new URL(this.url + path);
    for (const [name, value] of Object.entries(query))
      if (value !== undefined) url.searchParams.set(name, String(value));
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const allHeaders = { 'Content-Type': 'application/json', 'X-API-Key': this.key, ...headers };
      const outgoing = this.#request(url, { method, headers: allHeaders, agent: this.#agent }, resolve);
      // Node's own `signal` raises an error that nothing can catch, if the reply has come but has not been read to its end.
      const hangUp = (): void => void outgoing.destroy();
      signal?.addEventListener('abort', hangUp);
      outgoing.once('close', () => signal?.removeEventListener('abort', hangUp));
      outgoing.on('error', (error) => reject(signal?.reason ?? this.#unreachable(error)));
      let answered = false;
      outgoing.once('response', () => (answered = true));
      const feed = async (): Promise<void> => {
        for await (const bytes of body ?? []) {
          if (answered) break;
          await send(outgoing, bytes);
        }
        outgoing.end(json === undefined ? undefined : JSON.stringify(json));
      };
      feed().catch((error: unknown) => {
        reject(error);
        outgoing.destroy();
      });
    });
    if ((response.statusCode ?? 0) < 300) return response;
    throw await this.#refusal(response);
  }

  /** A connection of its own, switched to `protocol`. */
  upgrade(path: string, protocol: string): Promise<Socket> {
    return new Promise((resolve, reject) => {
      const headers = { 'X-API-Key': this.key, Connection: 'Upgrade', Upgrade: protocol };
      this.#request(this.url + path, { headers, agent: this.#agent })
        .on('error', (error) => reject(this.#unreachable(error)))
        .once('response', (response) => {
          if (response.resume().statusCode !== 204) return void this.#refusal(response).then(reject, reject);
          const hint = 'Have it pass the Upgrade and Connection headers.';
          reject(new StockadeError('unavailable', `A proxy before ${this.url} takes no upgrades`, { hint }));
        })
        .once('upgrade', (_, socket, head) => {
          socket.allowHalfOpen = true;
          if (head.length > 0) socket.unshift(head);
          resolve(socket);
        })
        .end();
    });
  }

  async call<T = void>(method: string, path: string, call?: Call): Promise<T> {
    const text = await readText(await this.open(method, path, call));
    return (text === '' ? undefined : this.#parse(text)) as T;
  }

  /** A reply in frames. It throws an `error` frame, and fails if it is cut before `done`. */
  async frames(method: string, path: string, call?: Call): Promise<AsyncGenerator<Frame>> {
    const reader = new FrameReader(await this.open(method, path, call));
    return (async function* () {
      for await (const frame of reader) {
        if (frame.kind === 'error') throw remoteError(frame.value as Record<string, unknown>);
        yield frame;
        if (frame.kind === 'done') return;
      }
      throw call?.signal?.reason ?? connectionLost();
    })();
  }

  #unreachable(error: Error): StockadeError {
    return new StockadeError(
      'unavailable',
      `Cannot reach the server at ${this.url} (${errnoOf(error) ?? error.message})`,
      {
        hint:
          'code' in error && /CERT|SIGNATURE/.test(String(error.code))
            ? "Name its certificate's CA in NODE_EXTRA_CA_CERTS, or check STOCKADE_API_URL."
            : 'Start it with "stockade serve", or check STOCKADE_API_URL.',
      },
    );
  }

  async #refusal(response: IncomingMessage): Promise<StockadeError> {
    const error = remoteError(this.#parse(await readText(response)));
    if (!this.#keyHint || !error.message.startsWith('The API key')) return error;
    return new StockadeError(error.code, error.message.split('. ')[0] as string, { hint: this.#keyHint });
  }

  #parse(text: string): Record<string, unknown> {
    try {
      return JSON.parse(text);
    } catch {
      throw new StockadeError('unavailable', `What answers at ${this.url} is not a Stockade server`, {
        hint: 'Check STOCKADE_API_URL.',
      });
    }
  }
}
