import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

const TIMEOUT_MS = 300_000;

/** Runs a host program to its end and gives its output. Any status but 0 is thrown. */
export async function execute(program: string, args: string[], env: Record<string, string> = {}): Promise<string> {
  const running = promisify(execFile)(program, args, { env: { PATH: process.env.PATH, ...env }, timeout: TIMEOUT_MS });
  running.child.stdin?.end();
  return (await running).stdout;
}
