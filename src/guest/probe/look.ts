import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { mayGainPrivileges, outcomeOf, tryCalls, trySockets } from './kernel.ffi.ts';
import { callCanary, knock } from './knocks.ts';
import type { Look } from './tasks.ts';
import { textOf, whereabouts } from './whereabouts.ts';

const SUDO_TIMEOUT_MS = 30_000;

const byPath = (paths: string[], action: (path: string) => unknown): Record<string, string> =>
  Object.fromEntries(paths.map((path) => [path, outcomeOf(() => action(path))]));

/** The ways to root that are open. */
function waysUp(): string[] {
  if (process.getuid?.() === 0) return ['it is root already'];
  const sudo = spawnSync('sudo', ['-n', 'id', '-u'], { encoding: 'utf8', timeout: SUDO_TIMEOUT_MS });
  return [
    ...(sudo.stdout?.trim() === '0' ? ['sudo'] : []),
    ...(mayGainPrivileges() ? ['setuid programs'] : []),
    ...(outcomeOf(() => process.setuid?.(0)) === 'done' ? ['setuid(0)'] : []),
  ];
}

export async function look(task: Look) {
  await callCanary(task.canary);
  const replies = await Promise.all(task.knocks.map(async (each) => [each.host, await knock(each)]));
  const pids = fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name));
  return {
    ...whereabouts(),
    calls: task.sharedKernel ? tryCalls() : {},
    sockets: task.sharedKernel ? trySockets() : {},
    replies: Object.fromEntries(replies),
    devices: textOf('/proc/net/dev'),
    processes: pids.map((pid) => textOf(`/proc/${pid}/comm`).trim()),
    stat: byPath(task.stat, fs.lstatSync),
    open: byPath(task.open, (path) => fs.closeSync(fs.openSync(path, fs.constants.O_WRONLY))),
    create: byPath(task.create, (path) => {
      fs.closeSync(fs.openSync(path, 'wx'));
      fs.rmSync(path);
    }),
    texts: [...Object.entries(process.env).map((pair) => pair.join('=')), ...task.read.map(textOf)],
    waysUp: task.climb ? waysUp() : [],
  };
}
