import { SYSTEM_PATH } from '../../../src/setup/host-command.ts';
import { run } from '../../support/server.ts';

/** How tests find the newcomer's machine. */
export interface Machine {
  /** The `unshare` process that holds its namespaces. */
  pid: number;
  user: string;
  marker: string;
}

/** Runs a program in the machine as root. No variable of the host's comes along. */
export function enter({ pid }: Pick<Machine, 'pid'>, command: string[], input?: string) {
  const namespaces = [`--mount=/proc/${pid}/ns/mnt`, `--pid=/proc/${pid}/ns/pid_for_children`];
  return run('nsenter', [...namespaces, ...command], { env: { PATH: SYSTEM_PATH }, input });
}
