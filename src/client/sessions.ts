import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import type { OutputMessage, ResumeRequest, Session, SessionNotice, SessionRequest } from '../core/session-shapes.ts';
import { ADMIN, type ApiClient } from './api-client.ts';
import { type ExecOptions, type ExecResult, exec, sandboxHeaders } from './commands.ts';

export type SessionOutput =
  | { type: 'stdout' | 'stderr'; bytes: Buffer }
  | { type: 'notice'; notice: SessionNotice }
  /** It comes first, and again after `lost`. */
  | { type: 'attached'; session: Session; mayApprove: boolean }
  /** The server has gone, and is being waited for. */
  | { type: 'lost' }
  | { type: 'done'; session: Session };

export interface OutputOptions {
  /** A position in the log. A negative one counts from its end. Default: all that is kept. */
  from?: number;
  /** Go on until the session ends, through restarts of the server. */
  follow?: boolean;
  signal?: AbortSignal;
}

export interface SessionInput {
  bytes?: Buffer | string;
  /** Closes stdin, for later sandboxes too. */
  end?: boolean;
  size?: { cols: number; rows: number };
}

const RECONNECT_FOR_MS = 60_000;
const RECONNECT_EVERY_MS = 200;

const pathOf = (id: string, rest = ''): string => `${ADMIN}/sessions/${encodeURIComponent(id)}${rest}`;

/** Agents that Stockade keeps running, in one sandbox after another. */
export class Sessions {
  readonly #api: ApiClient;

  constructor(api: ApiClient) {
    this.#api = api;
  }

  create(request: SessionRequest): Promise<Session> {
    return this.#api.call('POST', `${ADMIN}/sessions`, { json: request });
  }

  /** For one that was made with `start: false`. */
  start(id: string): Promise<Session> {
    return this.#api.call('POST', pathOf(id, '/start'));
  }

  get(id: string): Promise<Session> {
    return this.#api.call('GET', pathOf(id));
  }

  /** Newest first. */
  list(): Promise<Session[]> {
    return this.#api.call('GET', `${ADMIN}/sessions`);
  }

  /** Resolves when its files are on disk. They are kept, and it can be resumed. */
  stop(id: string): Promise<Session> {
    return this.#api.call('POST', pathOf(id, '/stop'));
  }

  resume(id: string, request: ResumeRequest = {}): Promise<Session> {
    return this.#api.call('POST', pathOf(id, '/resume'), { json: request });
  }

  /** Deletes an ended one, with its files, log and objects. Its history goes only with an admin key. */
  remove(id: string): Promise<{ historyKept: boolean }> {
    return this.#api.call('DELETE', pathOf(id));
  }

  input(id: string, { bytes, ...rest }: SessionInput): Promise<void> {
    const data = bytes === undefined ? undefined : Buffer.from(bytes).toString('base64');
    return this.#api.call('POST', pathOf(id, '/input'), { json: { data, ...rest } });
  }

  /** Gives it once it has ended. */
  async wait(id: string, { signal }: Pick<OutputOptions, 'signal'> = {}): Promise<Session> {
    for await (const item of this.output(id, { from: -1, follow: true, signal }))
      if (item.type === 'done') return item.session;
    throw new StockadeError('internal', 'The server did not say how the session ended');
  }

  /** Its log. A batch is given only once it is whole, so nothing is lost or repeated when the connection is made anew. */
  async *output(id: string, { from, follow = false, signal }: OutputOptions = {}): AsyncGenerator<SessionOutput> {
    const over = new AbortController();
    const hangUp = (): void => over.abort(signal?.reason);
    signal?.throwIfAborted();
    signal?.addEventListener('abort', hangUp);
    let giveUpAt: number | 'connected' = 0;
    try {
      for (let position = from; ; await sleep(RECONNECT_EVERY_MS)) {
        try {
          const call = { query: { from: position, follow: String(follow) }, signal: over.signal };
          const batch: SessionOutput[] = [];
          for await (const frame of await this.#api.frames('GET', pathOf(id, '/output'), call)) {
            giveUpAt = 'connected';
            if ('bytes' in frame) batch.push({ type: frame.kind === 'data' ? 'stdout' : 'stderr', bytes: frame.bytes });
            else if (frame.kind === 'done') return yield { type: 'done', session: frame.value as Session };
            else {
              const message = frame.value as OutputMessage;
              if ('type' in message) batch.push({ type: 'notice', notice: message });
              else if ('session' in message) yield { type: 'attached', ...message };
              else {
                position = message.position;
                yield* batch.splice(0);
              }
            }
          }
        } catch (error) {
          if (!follow || over.signal.aborted || StockadeError.from(error).code !== 'unavailable') throw error;
          if (giveUpAt === 'connected') {
            giveUpAt = Date.now() + RECONNECT_FOR_MS;
            yield { type: 'lost' };
          } else if (Date.now() > giveUpAt) throw error;
        }
      }
    } finally {
      signal?.removeEventListener('abort', hangUp);
      over.abort();
    }
  }

  /** Runs `work` with a sandbox on a copy of the session's files, which has no network, no token and none of its variables. */
  async inspect<T>(id: string, work: (sandbox: string) => Promise<T>): Promise<T> {
    const over = new AbortController();
    const frames = await this.#api.frames('POST', pathOf(id, '/inspect'), { signal: over.signal });
    try {
      return await work((await frames.next()).value.value.id);
    } finally {
      over.abort();
    }
  }

  /** These three are for the sandbox of `inspect`, and of a session that has yet to start. */
  exec(sandbox: string, command: string[], options: ExecOptions = {}): Promise<ExecResult> {
    return exec(this.#api, sandbox, command, options);
  }

  /** A relative path starts at the user's home. */
  async writeFile(sandbox: string, path: string, content: Buffer | string): Promise<void> {
    const headers = { ...sandboxHeaders(sandbox), 'Content-Type': 'application/octet-stream' };
    await this.#api.call('POST', '/files', { query: { path }, headers, body: [Buffer.from(content)] });
  }

  async readFile(sandbox: string, path: string): Promise<Buffer> {
    return buffer(await this.#api.open('GET', '/files', { query: { path }, headers: sandboxHeaders(sandbox) }));
  }
}
