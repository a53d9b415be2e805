import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { onTestFinished } from 'vitest';
import { until } from './server.ts';

/** Starts a program whose stdin stays open. It is ended with the test. */
export function startSession(program, args, env) {
  const child = spawn(program, args, { env: { PATH: process.env.PATH, ...env } });
  onTestFinished(() => void child.kill());
  let text = '';
  let errors = '';
  child.stdout.setEncoding('utf8').on('data', (chunk) => (text += chunk));
  child.stderr.setEncoding('utf8').on('data', (chunk) => (errors += chunk));
  return {
    child,
    text: () => text,
    errors: () => errors,
    shows: (wanted) => until(() => text.includes(wanted), `"${wanted}"`),
    type: (keys) => child.stdin.write(keys),
    status: once(child, 'close').then(([status]) => status),
  };
}

/** Runs a line of shell on a terminal of 33 rows and 111 columns. */
export const terminalSession = (line, env) =>
  startSession('script', ['-qec', `stty rows 33 cols 111; ${line}`, '/dev/null'], env);
