import { randomUUID } from 'node:crypto';
import { AsyncLocalStorageProviderSingleton } from '@langchain/core/singletons';
import {
  BaseSandbox,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileOperationError,
  type FileUploadResponse,
} from 'deepagents';
import { StockadeError } from '../core/errors.ts';
import { Direct } from './threads/direct.ts';
import type { SandboxOptions } from './threads/options.ts';
import { Threads } from './threads/threads.ts';

const DEFAULT_TIMEOUT_MS = 120_000;
/** What deepagents says in its own way, or need not. */
const NEEDLESS_NOTES =
  /^\[stockade: This call started a new sandbox.*\n|(^|\n)\[stockade: Exit code \d+\](?=\n\[stockade: |$)/g;
const CUT_NOTE =
  /(\[stockade: \d+ of the output's \d+ bytes are cut here\..*?)(, or call read_file with offset \d+)?(\.\])$/m;

export interface StockadeSandboxOptions extends SandboxOptions {
  /** Of one command, up to an hour. Default: two minutes. */
  timeoutMs?: number;
}

/** What deepagents has no word for, such as a full disk, is thrown. */
function fileError(error: unknown): FileOperationError {
  const { code, message } = StockadeError.from(error);
  if (code === 'not_found') return 'file_not_found';
  if (code === 'denied') return 'permission_denied';
  if (code !== 'invalid_argument') throw error;
  return /is a directory/i.test(message) ? 'is_directory' : 'invalid_path';
}

/** The base class lists, reads and searches by parsing the output of commands, which must therefore come whole. */
class Files extends BaseSandbox {
  readonly id: string = `stockade-${randomUUID()}`;
  readonly #direct: () => Direct;

  constructor(direct: () => Direct) {
    super();
    this.#direct = direct;
  }

  async execute(command: string): Promise<ExecuteResponse> {
    return { ...(await this.#direct().run(command)), truncated: false };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const results: FileUploadResponse[] = [];
    for (const [path, bytes] of files)
      results.push({
        path,
        error: await this.#direct()
          .write(path, bytes)
          .then(() => null, fileError),
      });
    return results;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const results: FileDownloadResponse[] = [];
    for (const path of paths) {
      const read = await this.#direct().read(path).catch(fileError);
      results.push(
        typeof read === 'string' ? { path, content: null, error: read } : { path, content: read, error: null },
      );
    }
    return results;
  }
}

/** A backend for `createDeepAgent`. It is one sandbox, which is made at the first call. */
export class StockadeSandbox extends Files {
  readonly #threads: Threads;
  readonly #files: Files;
  readonly #direct: () => Direct;
  readonly #timeoutMs: number;

  constructor({ timeoutMs = DEFAULT_TIMEOUT_MS, ...options }: StockadeSandboxOptions = {}) {
    const threads = new Threads('stockade/deepagents', options);
    let last: Direct | undefined;
    const direct = (): Direct => (last?.thread === threads.of() ? last : (last = new Direct(threads.of())));
    super(direct);
    this.#threads = threads;
    this.#files = new Files(direct);
    this.#direct = direct;
    this.#timeoutMs = timeoutMs;
  }

  /** The model reads this output, so it is cut if long, and tells of denials. */
  override async execute(command: string): Promise<ExecuteResponse> {
    const direct = this.#direct();
    const signal = AsyncLocalStorageProviderSingleton.getRunnableConfig()?.signal;
    const args = { command, timeout_seconds: this.#timeoutMs / 1000 };
    const { text, sandbox, exitCode = null } = await direct.thread.call('run_command', args, signal);
    direct.sandbox = sandbox ?? direct.sandbox;
    const output = text
      .replace(NEEDLESS_NOTES, '')
      .replace(CUT_NOTE, '$1$3')
      .replace('Raise timeout_seconds, or set background.', 'Start a long job with nohup and "&".');
    return { output, exitCode, truncated: CUT_NOTE.test(text) };
  }

  override ls: BaseSandbox['ls'] = (...args) => this.#files.ls(...args);
  override read: BaseSandbox['read'] = (...args) => this.#files.read(...args);
  override grep: BaseSandbox['grep'] = (...args) => this.#files.grep(...args);
  override glob: BaseSandbox['glob'] = (...args) => this.#files.glob(...args);
  override delete: BaseSandbox['delete'] = (...args) => this.#files.delete(...args);

  /** For `stockade logs` and the like. It makes the sandbox if there is none. */
  sandboxId(): Promise<string> {
    return this.#direct().start();
  }

  /** Ends the sandbox. A later call starts a new one. */
  close(): Promise<void> {
    return this.#threads.close();
  }
}
