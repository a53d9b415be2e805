import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import { formatBytes, MiB } from '../core/units.ts';
import { type ApiClient, remoteError } from './api-client.ts';

export interface ProcessEvent {
  start?: { pid: number };
  data?: { stdout?: string; stderr?: string; pty?: string };
  end?: { exitCode: number; signal?: number; limit?: string };
}

export interface ExecOptions {
  user?: string;
  workdir?: string;
  env?: Record<string, string>;
  timeoutMs?: number;
  /** The most output to hold. Default: 64MiB. */
  maxBytes?: number;
  /** Takes stdout as it comes, which is then not held. */
  onStdout?(bytes: Buffer): void | Promise<void>;
}

export interface ExecResult {
  exitCode: number;
  stdout: Buffer;
  stderr: Buffer;
}

export function sandboxHeaders(sandbox: string, user = ''): Record<string, string> {
  return { 'E2b-Sandbox-Id': sandbox, Authorization: `Basic ${Buffer.from(`${user}:`).toString('base64')}` };
}

/** Starts a command by E2B's protocol. The caller stops at the event of its end. */
export async function* processEvents(
  client: ApiClient,
  headers: Record<string, string>,
  request: object,
  { timeoutMs, signal }: { timeoutMs?: number; signal?: AbortSignal },
): AsyncGenerator<ProcessEvent> {
  const streaming = {
    'Content-Type': 'application/connect+json',
    'Stockade-Raw': '1',
    ...(timeoutMs && { 'Connect-Timeout-Ms': timeoutMs }),
  };
  const call = { headers: { ...headers, ...streaming }, body: [jsonFrame('message', request)], signal };
  for await (const frame of await client.frames('POST', '/process.Process/Start', call)) {
    const { event = {}, error } = (frame as { value: { event?: ProcessEvent; error?: Record<string, unknown> } }).value;
    if (error) throw remoteError(error);
    yield event;
  }
}

export function noEnd(): StockadeError {
  return new StockadeError('internal', 'The server did not say how the command ended');
}

export async function exec(
  client: ApiClient,
  sandbox: string,
  [cmd, ...args]: string[],
  { user, workdir, env, timeoutMs, maxBytes = 64 * MiB, onStdout }: ExecOptions,
): Promise<ExecResult> {
  const request = { process: { cmd, args, envs: env, cwd: workdir }, stdin: false };
  const over = new AbortController();
  const held = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  let room = maxBytes;
  try {
    const events = processEvents(client, sandboxHeaders(sandbox, user), request, { timeoutMs, signal: over.signal });
    for await (const { data, end } of events) {
      if (end) {
        const exitCode = end.signal ? 128 + end.signal : end.exitCode;
        return { exitCode, stdout: Buffer.concat(held.stdout), stderr: Buffer.concat(held.stderr) };
      }
      const stream = data?.stderr === undefined ? 'stdout' : 'stderr';
      const bytes = Buffer.from(data?.[stream] ?? '', 'base64');
      if (bytes.length === 0) continue;
      if (stream === 'stdout' && onStdout) await onStdout(bytes);
      else {
        room -= bytes.length;
        if (room < 0) throw new StockadeError('too_large', `${cmd} wrote more than ${formatBytes(maxBytes)}`);
        held[stream].push(bytes);
      }
    }
    throw noEnd();
  } finally {
    over.abort();
  }
}
