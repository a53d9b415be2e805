import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { StockadeError } from '../core/errors.ts';

export const SYSTEM_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

/** The caller's settings that downloads need. Nothing else of their environment reaches a root process. */
export const DOWNLOAD_VARIABLES = ['http_proxy', 'https_proxy', 'no_proxy', 'STOCKADE_DEBIAN_MIRROR'] as const;

/** For a root process that is to do set-up's work. */
export function prepareProcess(variables: Record<string, string> | undefined): void {
  process.umask(0o022);
  Object.assign(process.env, variables, { DEBIAN_FRONTEND: 'noninteractive', LC_ALL: 'C.UTF-8' });
}

/** In namespaces of their own, a program's mounts and processes end with it, and it ends with this process. */
export const CONTAINED = [
  'setpriv',
  '--pdeathsig=KILL',
  'unshare',
  '--mount',
  '--pid',
  '--kill-child',
  '--mount-proc',
] as const;

export function withoutCredentials(text: string): string {
  return text.replace(/(:\/\/)[^/\s]*@/g, '$1');
}

/** Runs a host program to its end and gives its stdout. If it fails, its last lines are shown, and are the error's cause. */
export async function hostCommand(
  [program, ...args]: [string, ...string[]],
  { onLine, hint, name = program }: { name?: string; onLine?: (line: string) => void; hint?: string } = {},
): Promise<string> {
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  const tail: string[] = [];
  let stdout = '';
  child.stdout.setEncoding('utf8').on('data', (text: string) => (stdout += text));
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on('line', (line) => {
      if (tail.push(line) > 15) tail.shift();
      onLine?.(withoutCredentials(line));
    });
  }
  const [status] = await once(child, 'close');
  if (status === 0) return stdout;
  for (const line of tail) process.stderr.write(`  ${withoutCredentials(line)}\n`);
  throw new StockadeError('unavailable', `${name} failed, with the output above`, {
    hint,
    cause: tail.map(withoutCredentials),
  });
}
