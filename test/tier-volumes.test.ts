import { Sandbox } from 'e2b';
import { expect, test } from 'vitest';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';
import { volumeOn } from './support/volumes.ts';

const server = useServer({
  config: `
pools: []
policies:
  writer: { tier: gvisor, volumes: [{ allow: "*", access: writable }] }
  dozing: { tier: gvisor, idle: 1s, volumes: [{ allow: "*" }] }
  reader: { tier: gvisor, volumes: [{ allow: "*" }] }
`,
});
const ONE_HOLDER = 'so a writable volume has one holder';
const mount = (volume, policy) => sandboxOn(server, { policy, volumeMounts: { '/v': volume.name } });
const resume = ({ sandboxId }) => Sandbox.connect(sandboxId, server.sdk);
const pauseOf = async ({ sandboxId }) =>
  (await server.api('GET', '/stockade/v1/sandboxes')).body.find(({ id }) => id === sandboxId).paused;

test('a writable volume has one holder: in a race, at a fork, after a restart and while its memory is on disk', async () => {
  const volume = await volumeOn(server);
  const raced = await Promise.allSettled(Array.from({ length: 10 }, () => mount(volume, 'writer')));
  const [holder, ...others] = raced.flatMap(({ value }) => value ?? []);
  expect(others).toEqual([]);
  for (const { reason } of raced.filter(({ reason }) => reason))
    expect(reason.message).toContain(`is mounted writable in the sandbox ${holder.sandboxId}`);
  expect((await server.cli(['fork', holder.sandboxId])).stderr).toContain(ONE_HOLDER);

  await volume.writeFile('/file', 'first');
  expect(await output(holder, 'cat /v/file')).toBe('first');
  await volume.writeFile('/file', 'the second', { force: true });
  expect(await output(holder, 'cat /v/file')).toBe('the second');

  await holder.commands.run('exec sleep 999 </v/file', { background: true });
  const pausing = holder.pause();
  await until(() => pauseOf(holder), 'the pause to begin');
  await expect(volume.remove('/file')).rejects.toThrow('is paused to disk');
  await pausing;
  await server.signal('SIGKILL');
  await server.start();
  for (const policy of ['default', 'reader']) await expect(mount(volume, policy)).rejects.toThrow(ONE_HOLDER);
  await expect(volume.remove('/file')).rejects.toThrow('is paused to disk, and may have its files open');
  expect(await volume.readFile('/file')).toBe('the second');
  await resume(holder);

  await holder.pause({ keepMemory: false });
  const container = await mount(volume, 'default');
  await expect(resume(holder)).rejects.toThrow(`mounted writable in the sandbox ${container.sandboxId}`);
  await container.kill();
  expect(await output(await resume(holder), 'cat /v/file')).toBe('the second');
});

test('a write wakes a holder that is on disk only because it is idle', async () => {
  const volume = await volumeOn(server);
  const holder = await mount(volume, 'dozing');
  await until(async () => (await pauseOf(holder))?.memoryIn === 'disk', 'the disk', 60_000);
  await volume.writeFile('/file', 'new');
  expect(await output(holder, 'cat /v/file')).toBe('new');
});

test("readers share a volume, and do not see each other's locks, which is why a writer is kept out", async () => {
  const volume = await volumeOn(server);
  await volume.writeFile('/file', '');
  const [one, two] = await Promise.all([mount(volume, 'reader'), mount(volume, 'reader')]);
  await one.commands.run('exec 3</v/file; flock 3; setsid sleep 999 &>/dev/null &');
  const tries = await Promise.all([one, two].map((sandbox) => attempt(sandbox, 'flock -n /v/file true')));
  expect(tries.map(({ exitCode }) => exitCode)).toEqual([1, 0]);
  await expect(mount(volume, 'default')).rejects.toThrow('is mounted read-only in the sandbox');
});
