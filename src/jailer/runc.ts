import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { StockadeError, tolerating } from '../core/errors.ts';

const START_TIMEOUT_MS = 120_000;

export interface ContainerRequest {
  id: string;
  stateDir: string;
  bundleDir: string;
  spec: object;
  /** They become the agent's descriptors from 3 on. */
  sockets: number[];
}

/**
 * Starts a container and gives the host's pid of its first process. Its stdio is /dev/null: root reads no guest.
 * runc has been spawned, in the calling thread's namespaces, by the time that this returns.
 */
export async function startContainer({ id, stateDir, bundleDir, spec, sockets }: ContainerRequest): Promise<number> {
  writeFileSync(`${bundleDir}/config.json`, JSON.stringify(spec));
  const args = [
    ...['--root', stateDir, '--log', `${bundleDir}/log`],
    ...[
      'run',
      '--detach',
      '--preserve-fds',
      String(sockets.length),
      '--bundle',
      bundleDir,
      '--pid-file',
      `${bundleDir}/pid`,
      id,
    ],
  ];
  const runc = spawn('runc', args, {
    stdio: ['ignore', 'ignore', 'ignore', ...sockets],
    timeout: START_TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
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
