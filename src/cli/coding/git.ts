import { spawn } from 'node:child_process';
import { pipeline } from 'node:stream/promises';
import { type ErrorCode, errnoOf, StockadeError } from '../../core/errors.ts';
import { formatBytes, KiB, MiB } from '../../core/units.ts';

export interface GitCall {
  input?: Iterable<Buffer | string> | AsyncIterable<Buffer>;
  env?: NodeJS.ProcessEnv;
  /** What a failure means. Git's own words are added to it. */
  failure?: { code: ErrorCode; message: string; hint?: string };
}

const MAX_OUTPUT_BYTES = 256 * MiB;
const MAX_COMPLAINT_BYTES = 4 * KiB;
/** No hook or monitor runs, and nothing is written besides what a command is for. */
const SETTINGS = [
  'core.hooksPath=/dev/null',
  'core.fsmonitor=false',
  'core.splitIndex=false',
  'advice.graftFileDeprecated=false',
];
/** History is taken as it is stored, since that is how it travels. */
const AS_STORED = { GIT_NO_REPLACE_OBJECTS: '1', GIT_GRAFT_FILE: '/dev/null', GIT_OPTIONAL_LOCKS: '0' };

export const nulSeparated = (bytes: Buffer): string[] => bytes.toString('latin1').split('\0').slice(0, -1);

/** The host's git, in one directory. */
export class Git {
  readonly #cwd: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #timeoutMs: number | undefined;

  constructor(cwd: string, env: NodeJS.ProcessEnv, timeoutMs?: number) {
    this.#cwd = cwd;
    this.#env = { ...env, ...AS_STORED };
    this.#timeoutMs = timeoutMs;
  }

  async bytes(args: string[], call: GitCall = {}): Promise<Buffer> {
    const { isDone, output, complaint } = await this.#run(args, call);
    if (isDone) return output;
    const { code, message, hint } = call.failure ?? { code: 'internal', message: `git ${args[0]} failed` };
    throw new StockadeError(code, `${message}: ${complaint}`, { hint });
  }

  async text(args: string[], call?: GitCall): Promise<string> {
    return (await this.bytes(args, call)).toString().replace(/\n$/, '');
  }

  /** For a question that git answers with its status. Undefined means no. */
  async ask(args: string[], call: GitCall = {}): Promise<string | undefined> {
    const { isDone, output } = await this.#run(args, call);
    return isDone ? output.toString().replace(/\n$/, '') : undefined;
  }

  async #run(args: string[], { input = [], env }: GitCall) {
    const child = spawn('git', [...SETTINGS.flatMap((setting) => ['-c', setting]), ...args], {
      cwd: this.#cwd,
      env: { ...this.#env, ...env },
      timeout: this.#timeoutMs,
    });
    const chunks: Buffer[] = [];
    let size = 0;
    let said = '';
    child.stdout.on('data', (chunk: Buffer) =>
      (size += chunk.length) > MAX_OUTPUT_BYTES ? child.kill() : chunks.push(chunk),
    );
    child.stderr.setEncoding('utf8').on('data', (text: string) => (said = (said + text).slice(-MAX_COMPLAINT_BYTES)));
    // Git stops reading when it refuses, and then its reason is the better one.
    const fed = pipeline(input, child.stdin).catch((error: unknown) => error);
    const status = await new Promise((resolve, reject) => child.once('close', resolve).once('error', reject)).catch(
      (cause: unknown) => {
        if (errnoOf(cause) !== 'ENOENT') throw cause;
        throw new StockadeError('unavailable', 'git is not installed', { hint: 'Install it, and try again.' });
      },
    );
    const inputFailure = await fed;
    if (inputFailure instanceof StockadeError) throw inputFailure;
    if (size > MAX_OUTPUT_BYTES) said = `it printed more than ${formatBytes(MAX_OUTPUT_BYTES)}`;
    const complaint =
      said
        .trim()
        .replace(/^(fatal|error): /gm, '')
        .replace(/\.$/, '') || 'it was stopped';
    return { isDone: status === 0 && size <= MAX_OUTPUT_BYTES, output: Buffer.concat(chunks), complaint };
  }
}
