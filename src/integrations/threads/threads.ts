import type { ApiClient } from '../../client/api-client.ts';
import { givenServer, urlInEnvironment } from '../../client/given-server.ts';
import { localServer } from '../../client/local-server.ts';
import { McpSession } from '../../client/mcp-session.ts';
import { StockadeError } from '../../core/errors.ts';
import type { SandboxOptions } from './options.ts';
import { Thread, type WithServer } from './thread.ts';

const DEFAULT_IDLE_MS = 30 * 60_000;
const MAX_IDLE_MS = 7 * 24 * 3_600_000;
/** Past this, a thread whose sandbox has ended is forgotten, and its model is not told of the loss. */
const MAX_REMEMBERED = 1000;

function serverOf({ url, key, dataDir }: SandboxOptions): WithServer {
  if (url !== undefined || (!dataDir && urlInEnvironment())) {
    const client = givenServer({ url, key });
    return (join) => join(client);
  }
  let found: Promise<ApiClient> | undefined;
  const find = (): Promise<ApiClient> =>
    (found ??= localServer({ dataDir }).then(({ apiUrl, apiKey }) => givenServer({ url: apiUrl, key: key ?? apiKey })));
  return (join) => {
    const known = found;
    const attempt = (): Promise<ApiClient> => {
      const tried = find();
      return tried.then(join).catch((error: unknown) => {
        if (found === tried) found = undefined;
        throw error;
      });
    };
    // One that was found earlier may have been stopped or replaced.
    return known ? attempt().catch(attempt) : attempt();
  };
}

/** A sandbox for each thread id, and one for calls that have none. */
export class Threads {
  readonly #threads = new Map<string | undefined, Thread>();
  readonly #newThread: () => Thread;

  constructor(name: string, options: SandboxOptions) {
    // The server refuses a setting that it does not know.
    const { url: _url, key: _key, dataDir: _dataDir, env, allow, idleMs = DEFAULT_IDLE_MS, ...rest } = options;
    if (!(idleMs > 0 && idleMs <= MAX_IDLE_MS))
      throw new StockadeError('invalid_argument', 'idleMs must be above 0, and at most a week');
    const query = { ...rest, allow: allow?.length ? allow : undefined };
    const withServer = serverOf(options);
    this.#newThread = () => new Thread(new McpSession(name, { query, env }), withServer, idleMs);
  }

  of(id?: string): Thread {
    const known = this.#threads.get(id);
    if (known) return known;
    for (const [other, { isSpare }] of this.#threads) {
      if (this.#threads.size < MAX_REMEMBERED) break;
      if (isSpare) this.#threads.delete(other);
    }
    const thread = this.#newThread();
    this.#threads.set(id, thread);
    return thread;
  }

  /** Ends the sandbox of one thread, or of all. */
  async close(id?: string): Promise<void> {
    const closing = [...this.#threads].filter(([other]) => id === undefined || other === id);
    for (const [other] of closing) this.#threads.delete(other);
    await Promise.all(closing.map(([, thread]) => thread.close()));
  }
}
