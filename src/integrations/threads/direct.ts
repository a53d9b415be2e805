import type { ApiClient } from '../../client/api-client.ts';
import { exec, sandboxHeaders } from '../../client/commands.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import type { Thread } from './thread.ts';

const MAX_OUTPUT_BYTES = 16 * MiB;
const MAX_FILE_BYTES = 256 * MiB;
const TIMEOUT_MS = 60_000;

/** A thread's sandbox as a program needs it: whole output and bytes, with no notes for a model. */
export class Direct {
  /** Of the last call that said. */
  sandbox: string | undefined;
  readonly thread: Thread;

  constructor(thread: Thread) {
    this.thread = thread;
  }

  /** Gives its id. */
  async start(): Promise<string> {
    const { sandbox, text } = await this.thread.call('run_command', { command: ':' });
    if (!sandbox) throw new StockadeError('unavailable', text);
    this.sandbox = sandbox;
    return sandbox;
  }

  run(command: string): Promise<{ output: string; exitCode: number }> {
    return this.#use(async (client, sandbox) => {
      const limits = { timeoutMs: TIMEOUT_MS, maxBytes: MAX_OUTPUT_BYTES };
      const { stdout, stderr, exitCode } = await exec(client, sandbox, ['/bin/sh', '-c', command], limits);
      return { output: `${stdout}${stderr}`, exitCode };
    });
  }

  write(path: string, bytes: Uint8Array): Promise<void> {
    return this.#use(async (client, sandbox) => {
      const headers = { ...sandboxHeaders(sandbox), 'Content-Type': 'application/octet-stream' };
      await client.call('POST', '/files', { query: { path }, headers, body: [Buffer.from(bytes)] });
    });
  }

  read(path: string): Promise<Buffer> {
    return this.#use(async (client, sandbox) => {
      const pieces: Buffer[] = [];
      let room = MAX_FILE_BYTES;
      for await (const piece of await client.open('GET', '/files', {
        query: { path },
        headers: sandboxHeaders(sandbox),
      })) {
        room -= piece.length;
        if (room < 0) throw new StockadeError('too_large', `${path} is larger than ${formatBytes(MAX_FILE_BYTES)}`);
        pieces.push(piece);
      }
      return Buffer.concat(pieces);
    });
  }

  #use<T>(work: (client: ApiClient, sandbox: string) => Promise<T>): Promise<T> {
    return this.thread.use(async (client) => {
      try {
        return await work(client, this.sandbox ?? (await this.start()));
      } catch (error) {
        if (StockadeError.from(error).code !== 'sandbox_gone') throw error;
        this.sandbox = undefined;
        const hint = 'Its files and processes are gone. The next call starts a new one.';
        throw new StockadeError('sandbox_gone', 'The sandbox has ended', { hint, cause: error });
      }
    });
  }
}
