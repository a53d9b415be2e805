import { inject } from 'vitest';
import { enter } from './namespaces.ts';

export const machine = inject('machine');
export const HOME = `/home/${machine.user}`;

/** Runs a script as if it were typed in the user's terminal, in their checkout. */
export function asUser(script: string, input?: string) {
  const line = `. ~/.nvm/nvm.sh && . ~/.npm-settings && cd stockade && ${script}`;
  return enter(machine, ['runuser', '--login', machine.user, '--command', line], input);
}

/** Gives the output of a user's script, which must succeed. */
export async function succeeds(script: string, input?: string): Promise<string> {
  const { status, stdout, stderr } = await asUser(script, input);
  if (status !== 0) throw new Error(`"${script}" ended with ${status}: ${stdout}${stderr}`);
  return stdout;
}

/** Gives the output of a script, which must succeed. */
export async function asRoot(script: string): Promise<string> {
  const { status, stdout, stderr } = await enter(machine, ['sh', '-c', script]);
  if (status !== 0) throw new Error(`"${script}" ended with ${status}: ${stdout}${stderr}`);
  return stdout.trim();
}

export function filesOfOthers(): Promise<string> {
  return asRoot(`find ${HOME} ! -user ${machine.user} -o ! -group ${machine.user}`);
}
