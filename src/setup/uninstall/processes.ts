import { readdirSync, readFileSync, readlinkSync, rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { hostPaths, instancePaths } from '../../core/host-paths.ts';
import { readJsonFile } from '../../core/json-file.ts';
import { identify, isAlive, type ProcessIdentity } from '../../core/process-identity.ts';
import { killIf } from '../../jailer/process.ffi.ts';
import type { Instance } from './survey.ts';

const GRACE_MS = 10_000;
const KILL_TIMEOUT_MS = 60_000;

interface HostProcess extends ProcessIdentity {
  uid: number;
  name: string;
  program: string;
  argv: string[];
}

/** Those of this PID namespace only: a Stockade in a container has the same paths, and is another installation. */
function findProcesses(isMeant: (found: HostProcess) => boolean): HostProcess[] {
  const namespace = readlinkSync('/proc/self/ns/pid');
  const describe = (pid: string): HostProcess | undefined => {
    if (readlinkSync(`/proc/${pid}/ns/pid`) !== namespace) return undefined;
    const read = (file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
    return {
      ...identify(Number(pid)),
      uid: Number(/^Uid:\t(\d+)/m.exec(read('status'))?.[1]),
      name: read('comm').trimEnd(),
      program: readlinkSync(`/proc/${pid}/exe`),
      argv: read('cmdline').split('\0'),
    };
  };
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => tolerating(['ENOENT', 'ESRCH', 'EACCES'], () => describe(pid)) ?? [])
    .filter(isMeant);
}

async function haveEnded(processes: ProcessIdentity[], withinMs: number): Promise<boolean> {
  for (const giveUpAt = Date.now() + withinMs; processes.some(isAlive); await sleep(20))
    if (Date.now() > giveUpAt) return false;
  return true;
}

/** Asks first, since a jailer that is killed in mid-snapshot leaves a filesystem frozen. */
async function end(processes: ProcessIdentity[]): Promise<void> {
  for (const { pid } of processes.filter(isAlive)) tolerating(['ESRCH'], () => process.kill(pid, 'SIGTERM'));
  if (await haveEnded(processes, GRACE_MS)) return;
  for (const one of processes) killIf(one.pid, () => isAlive(one));
  if (await haveEnded(processes, KILL_TIMEOUT_MS)) return;
  const pids = processes.filter(isAlive).map(({ pid }) => pid);
  throw new StockadeError('unavailable', `These processes do not end: ${pids.join(', ')}`, {
    hint: 'Reboot, and uninstall again.',
  });
}

const isInstalledProgram = ({ program }: HostProcess): boolean => program.startsWith(`${hostPaths.lib}/`);

/** Ends the instance's jailer, and every server of its user. */
export async function endInstance({ id, serverUid }: Instance): Promise<void> {
  const { jailerIdentity } = instancePaths(id);
  await end(findProcesses((one) => one.uid === serverUid && one.name === 'stockade-server' && isInstalledProgram(one)));
  await end(
    findProcesses(({ uid, argv }) => uid === 0 && argv[3] === 'stockade-supervisor' && argv[4] === jailerIdentity),
  );
  const jailer = readJsonFile<ProcessIdentity>(jailerIdentity);
  rmSync(jailerIdentity, { force: true });
  if (jailer) await end([jailer]);
}

/** Such as a build of an image, or a server whose jailer has gone. */
export const endStragglers = (): Promise<void> => end(findProcesses(isInstalledProgram));
