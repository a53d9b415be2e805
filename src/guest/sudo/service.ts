import type { Accounts } from '../accounts.ts';
import type { Commands } from '../commands.ts';
import { whenReadable } from '../descriptors.ffi.ts';
import { listenForCallers } from './messages.ffi.ts';
import { Views } from './views.ffi.ts';

const BACKLOG = 1024;

/** Stands in for `sudo` where setuid does nothing. The rest of it is loaded when it is first called. */
export function serveSudo(commands: Commands, accounts: Accounts): void {
  const views = new Views();
  commands.surroundings = {
    around: ({ uid }, spawn) => (uid === 0 ? spawn() : views.asUsersSeeIt(spawn)),
    beforeEnd: () => views.refresh(),
  };
  const listener = listenForCallers(BACKLOG);
  whenReadable(listener, async () => (await import('./calls.ts')).answerCalls(listener, commands, accounts));
}
