import { Template } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { until } from './support/server.ts';
import { stateOf } from './support/state.ts';

const server = useServer({ config: 'pools: []' });
const START =
  '[ ! -e broken ] || { echo "no config" >&2; exit 3; }; sleep 0.2; echo $E2B_SANDBOX_ID >/dev/shm/up; exec sleep 999';
const READY = '[ -s /dev/shm/up ] && [ ! -e stuck ]';
const upAs = (sandbox) => output(sandbox, 'cat /dev/shm/up; pgrep -cx sleep');

beforeAll(() => Template.build(Template().fromBaseImage().setStartCmd(START, READY), 'served', server.sdk));

test('it has run again, and is ready, after a create, a fork, a reset and a resume from files', async () => {
  const sandbox = await sandboxOn(server, { template: 'served' });
  const expected = `${sandbox.sandboxId}\n1\n`;
  expect(await upAs(sandbox)).toBe(expected);
  const [fork] = await sandbox.fork();
  expect(await upAs(fork)).toBe(`${fork.sandboxId}\n1\n`);
  await fork.kill();
  await server.cli(['reset', sandbox.sandboxId, 'served']);
  expect(await upAs(sandbox)).toBe(expected);
  for (const keepMemory of [false, true]) {
    await sandbox.pause({ keepMemory });
    await sandbox.connect();
    expect(await upAs(sandbox)).toBe(expected);
  }
});

test('one that fails ends a new sandbox, shows its output, and costs a resumed one nothing', async () => {
  const sandbox = await sandboxOn(server, { template: 'served' });
  await sandbox.files.write('broken', 'mine');
  const [failure] = await sandbox.fork();
  expect(failure.message).toMatch(/start command exited with 3.*no config/s);
  expect((await server.api('GET', '/sandboxes')).body).toHaveLength(1);
  await sandbox.pause({ keepMemory: false });
  await expect(sandbox.connect()).rejects.toThrow('has booted, but is not ready');
  expect(await sandbox.files.read('broken')).toBe('mine');
});

test('a guest that never becomes ready does not put off a freeze', async () => {
  const sandbox = await sandboxOn(server, { template: 'served' });
  await sandbox.files.write('stuck', '');
  await sandbox.pause({ keepMemory: false });
  const resuming = sandbox.connect().catch((error) => error.message);
  await until(async () => (await stateOf(server, sandbox)) === 'running', 'the boot');
  expect((await server.api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/freeze`)).status).toBe(204);
  await sandbox.kill();
  expect(await resuming).toContain('not ready');
});
