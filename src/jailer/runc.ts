import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { StockadeError, tolerating } from '../core/errors.ts';
import { inNewIpcNamespace } from './process.ffi.ts';

const START_TIMEOUT_MS = 120_000;

export interface ContainerRequest {
  id: string;
  stateDir: string;
  bundleDir: string;
  spec: object;
  /** Becomes the agent's descriptor 3. */
  listener: number;
}

/** Starts a container and gives the host's pid of its first process. Its stdio is /dev/null: root reads no guest. */
export async function startContainer({ id, stateDir, bundleDir, spec, listener }: ContainerRequest): Promise<number> {
  writeFileSync(`${bundleDir}/config.json`, JSON.stringify(spec));
  const args = [
    ...['--root', stateDir, '--log', `${bundleDir}/log`],
    ...['run', '--detach', '--preserve-fds', '1', '--bundle', bundleDir, '--pid-file', `${bundleDir}/pid`, id],
  ];
  const runc = inNewIpcNamespace(() =>
    spawn('runc', args, {
      stdio: ['ignore', 'ignore', 'ignore', listener],
      timeout: START_TIMEOUT_MS,
      killSignal: 'SIGKILL',
    }),
  );
  const [status, signal] = await once(runc, 'exit');
  if (status === 0) return Number(readFileSync(`${bundleDir}/pid`, 'utf8'));
  const log = tolerating(['ENOENT'], () => readFileSync(`${bundleDir}/log`, 'utf8').trim().split('\n').at(-1));
  throw new StockadeError(
    'internal',
    `runc could not start the sandbox: ${log || `it ended with ${status ?? signal}`}`,
    {
      hint: 'Run "stockade doctor".',
    },
  );
}
