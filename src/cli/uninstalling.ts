import { StockadeError } from '../core/errors.ts';
import { terminalText } from '../core/terminal-text.ts';
import { runAsRoot } from '../setup/elevate.ts';
import { say } from '../setup/progress.ts';
import { SERVER_ACCOUNT } from '../setup/server-account.ts';
import { type OwnFiles, ownFiles, removeOwnFiles } from '../setup/uninstall/own-files.ts';
import type { Removed } from '../setup/uninstall/remove.ts';
import { type Instance, type Removal, survey, UNIT } from '../setup/uninstall/survey.ts';
import { savedLogins } from '../setup/user-files.ts';
import { Keyboard } from './keyboard.ts';
import { print } from './output.ts';

export interface UninstallOptions {
  yes?: boolean;
  dryRun?: boolean;
  allUsers?: boolean;
}

const servers = ({ length }: Instance[]): string => (length === 1 ? '1 server' : `${length} servers`);

function describe({ instances, paths, hasService, hasAccount }: Removal, files: OwnFiles[]): string[] {
  const running = instances.filter(({ serverUid }) => serverUid !== undefined);
  const [own, others] = [running.filter(({ isOwn }) => isOwn), running.filter(({ isOwn }) => !isOwn)];
  const ownStores = instances.filter(({ isOwn }) => isOwn);
  const otherStores = instances.filter(({ isOwn }) => !isOwn);
  const stored = 'the paused sandboxes, snapshots, templates and volumes';
  return [
    hasService && `stop and disable ${UNIT}`,
    own.length > 0 && `end ${servers(own)} of yours, with every sandbox`,
    others.length > 0 && `end ${servers(others)} of OTHER USERS, with every sandbox`,
    ownStores.length > 0 && `delete ${stored} of ${servers(ownStores)} of yours`,
    otherStores.length > 0 &&
      `delete ${stored} of ${servers(otherStores)} of OTHER USERS, or whose data directory is gone`,
    ...paths.map((path) => `delete ${path}`),
    ...files.map(({ dir, what }) => `delete from ${dir}: ${what}`),
    hasAccount && `delete the account ${SERVER_ACCOUNT}`,
  ].filter((step) => step !== false);
}

function sparing({ spared }: Removal): string {
  const uids = [...new Set(spared.map(({ serverUid }) => serverUid))].join(', ');
  return `other users run ${servers(spared)} (as uid ${uids}), so those, the images and the program stay. To remove them too: stockade uninstall --all-users`;
}

async function isConfirmed(): Promise<boolean> {
  const keyboard = Keyboard.open();
  if (!keyboard) {
    throw new StockadeError('invalid_argument', 'Nothing was deleted, since there is no terminal to ask on', {
      hint: 'To go ahead unasked, add --yes.',
    });
  }
  try {
    await keyboard.discardInput();
    keyboard.write('This cannot be undone. Type "yes" to go ahead: ');
    const answer = await keyboard.readLine(new AbortController().signal);
    return typeof answer === 'string' && answer.trim().toLowerCase() === 'yes';
  } finally {
    keyboard.close();
  }
}

/** Gives the exit status. */
export async function uninstall({ yes, dryRun, allUsers = false }: UninstallOptions): Promise<number> {
  const task = { uid: process.getuid?.() ?? 0, instances: savedLogins().map(({ instance }) => instance), allUsers };
  const [planned, files] = [survey(task), ownFiles()];
  const steps = describe(planned, files);
  if (steps.length > 0) print(['Uninstalling will:', ...steps.map(terminalText)].join('\n  - '));
  else say('there is nothing to remove');
  if (planned.spared.length > 0) say(sparing(planned));
  if (dryRun || steps.length === 0) return 0;
  if (!yes && !(await isConfirmed())) {
    say('nothing was deleted');
    return 1;
  }
  const why = { what: 'Uninstalling', purpose: 'uninstall', hint: 'Run this in a terminal as a user with sudo.' };
  const needsRoot = planned.paths.length > 0 || planned.hasAccount;
  const removed = needsRoot ? await runAsRoot<Removed>('uninstall.mjs', task, why) : { ...planned, mountPoints: [] };
  if (removed.spared.length > planned.spared.length) say(sparing(removed));
  for (const path of removed.mountPoints) say(`${path} is empty, and stays since it is a mount point`);
  for (const dir of removeOwnFiles(files))
    say(`${terminalText(dir)} stays, with the files that Stockade did not put there`);
  say('uninstalled. The program itself goes with its checkout, or by "npm uninstall"');
  return 0;
}
