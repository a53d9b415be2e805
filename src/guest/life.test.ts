import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { until } from '../../test/support/server.ts';
import { Accounts } from './accounts.ts';
import { Commands } from './commands.ts';
import { Life } from './life.ts';

/** No process has a mark here, so a timeout kills its command's group alone. Real marks would match sandboxes' commands. */
const commands = new Commands(new Accounts(), { marks: { set() {}, of: () => Number.NaN } });
const start = (script, options) =>
  commands.start({
    user: 'root',
    config: { cmd: '/bin/sh', args: ['-c', script], envs: {} },
    stdin: false,
    ...options,
  });

function boundLife() {
  const life = new Life({}, {}, commands);
  life.bind({ env: { TOKEN: 'old' }, id: 'original' });
  return life;
}
const restore = (life) => life.revive({ nowMs: Date.now(), entropy: '', restored: true });

test("a restored guest has none of its original's variables, even before it is bound", async () => {
  const life = boundLife();
  commands.defaults = { PRESET: 'old' };
  await restore(life);
  expect([commands.env, commands.defaults]).toEqual([{}, {}]);
});

test('a timeout waits while the guest is stored, and runs again after', async () => {
  const life = boundLife();
  const command = await start('exec sleep 60', { timeoutMs: 20 });
  await life.settle();
  await sleep(100);
  expect(command.running).toBe(true);
  await life.revive({ nowMs: Date.now(), entropy: '', restored: false });
  expect(await command.ended).toMatchObject({ timedOut: true });
});

test('output that was kept for a session holds a command up after a resume, but not in a copy', async () => {
  const life = boundLife();
  const command = await start('exec head -c 20M /dev/zero', { kept: true });
  await until(() => command.details.backlog.isFull, 'a full backlog');
  life.bind({ env: {}, id: 'original' });
  expect(command.details.backlog.isFull).toBe(true);
  life.bind({ env: {}, id: 'copy' });
  expect(await command.ended).toMatchObject({ code: 0 });
});

test('a command that ends between a restore and the next bind can still be attached to', async () => {
  const life = boundLife();
  const { pid, ended } = await start('exit 7');
  await ended;
  life.bind({ env: {}, id: 'copy' });
  expect(await commands.find({ pid }, { orEnded: true }).ended).toMatchObject({ code: 7 });
});
