import { inject } from 'vitest';
import { run } from '../../support/server.ts';
import { USER } from './guest-recipe.ts';
import { sshOptions } from './logins.ts';

/** Emulation is slow, and its machine may be busy. */
export const PATIENCE_MS = 180_000;

/** For `expect.poll`. Each look costs the guest some processes. */
export const PATIENTLY = { timeout: PATIENCE_MS, interval: 1000 };

function runAs(user: string, script: string, input?: string) {
  return run('timeout', [`${PATIENCE_MS / 1000}s`, 'ssh', ...sshOptions(inject('loginDir'), user), script], { input });
}

/** Runs a script in the user's login session, in her checkout. As in any script, nvm has not set the PATH. */
export function asUser(script: string, input?: string) {
  return runAs(USER.name, `cd stockade && ${script}`, input);
}

/** Gives the output of a script, which must succeed. */
export async function asRoot(script: string, input?: string): Promise<string> {
  const { status, stdout, stderr } = await runAs('root', script, input);
  if (status !== 0) throw new Error(`"${script}" ended with ${status}: ${stdout}${stderr}`);
  return stdout.trim();
}

/** All that the guest holds of any server, jailer or sandbox, a line each. */
export function leftovers(): Promise<string> {
  return asRoot(`
    find /sys/fs/cgroup/stockade -mindepth 1 -type d
    find /var/lib/stockade/disks /run/stockade/id-ranges -mindepth 1
    ls /run/stockade | grep -vxE 'id-ranges|(setup|images).lock'
    losetup --list --noheadings
    grep -h /stockade/ /proc/[0-9]*/mounts 2>/dev/null
    ps -e -o cgroup:80=,args= | grep -E '^0::/stockade|[s]tockade-server'
    true`);
}
