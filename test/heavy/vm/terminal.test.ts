import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, inject, onTestFinished, test } from 'vitest';
import { asRoot, asUser, leftovers, PATIENTLY } from './guest.ts';
import { USER } from './guest-recipe.ts';
import { sshOptions } from './logins.ts';

const PASSWORD = 'correct horse';
const RULE = '/etc/sudoers.d/with-password';

test('in a terminal, sudo asks for its password once, and the server outlives the terminal', async () => {
  await asRoot(`chpasswd && echo '${USER.name} ALL=(ALL:ALL) PASSWD: ALL' >${RULE}`, `${USER.name}:${PASSWORD}\n`);
  onTestFinished(async () => void (await asRoot(`rm ${RULE}`)));
  const command = `stty sane; STOCKADE_IDLE_EXIT=10m stockade/stockade run -- python3 -c 'print(6 * 7)'`;
  const terminal = spawn('ssh', ['-tt', ...sshOptions(inject('loginDir'), USER.name), command]);
  const closed = once(terminal, 'close');
  let shown = '';
  terminal.stdout.on('data', (text) => (shown += text));

  const prompt = `stockade needs root to build sandboxes. Password for ${USER.name}: `;
  await expect.poll(() => shown, PATIENTLY).toBe(prompt);
  terminal.stdin.write(`${PASSWORD}\n`);
  expect(await closed).toEqual([0, null]);
  expect(shown).toBe(`${prompt}\r\n42\r\n`);

  // With no terminal to ask on, starting another server would fail.
  expect(await asUser('./stockade run -- echo again && ./stockade stop')).toMatchObject({
    status: 0,
    stdout: 'again\n',
  });
  await expect.poll(leftovers, PATIENTLY).toBe('');
});
