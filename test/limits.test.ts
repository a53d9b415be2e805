import { setTimeout as sleep } from 'node:timers/promises';
import { NotEnoughSpaceError } from 'e2b';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { jsonFrame } from '../src/core/frames.ts';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';

const server = useServer({
  config: `
defaultPolicy: small
pools: [{ size: 1 }]
policies:
  small: { limits: { cpus: 0.5, memory: 128MiB, disk: 64MiB, processes: 64 } }
  locked: { limits: { cpus: 0.5, memory: 128MiB, disk: 64MiB, processes: 64 }, filesystem: { sudo: false } }
  narrow: { limits: { cpus: 0.25, memory: 128MiB, disk: 64MiB, processes: 32 } }
  crowded: { limits: { cpus: 1, memory: 1GiB, processes: 512 } }
  roomy: { limits: { memory: 64MiB, disk: 1GiB } }
`,
});

let neighbour;
let neighboursCommand;
beforeAll(async () => {
  neighbour = await server.create({ timeoutMs: 3_600_000 });
  neighboursCommand = await neighbour.commands.run('sleep 3600', { background: true, timeoutMs: 0 });
});

async function expectNeighbourUnharmed() {
  expect(await output(neighbour, `head -c 1M /dev/zero >file; kill -0 ${neighboursCommand.pid}; echo fine`)).toBe(
    'fine\n',
  );
}
afterEach(expectNeighbourUnharmed);

test('a memory hog is killed, and its caller is told which limit it was', async () => {
  const sandbox = await sandboxOn(server);
  const { exitCode, error } = await attempt(sandbox, `python -c "x = b'x' * 500_000_000"`);
  expect([exitCode, error]).toEqual([-1, "signal: killed (the sandbox's memory limit of 128MiB was reached)"]);
  expect((await attempt(sandbox, 'false')).error).toBe('exit status 1');
  await until(
    async () => (await auditOf(server, `sandbox=${sandbox.sandboxId}&type=sandbox.limit`)).length === 1,
    'the entry',
  );
});

test('a client that comes back is told of the limit too, and the end is recorded once', async () => {
  const sandbox = await sandboxOn(server);
  const command = await sandbox.commands.run(`sleep 0.3; python -c "x = b'x' * 500_000_000"`, { background: true });
  await command.disconnect();
  await until(async () => (await sandbox.commands.list()).length === 0, 'the end');
  for (const _ of [1, 2])
    await expect((await sandbox.commands.connect(command.pid)).wait()).rejects.toThrow('memory limit');
  expect(await auditOf(server, `sandbox=${sandbox.sandboxId}&type=command.end`)).toHaveLength(1);
});

test('input that a command does not read is held only up to a bound', async () => {
  const sandbox = await sandboxOn(server);
  const deaf = await sandbox.commands.run('sleep 600', { background: true, stdin: true });
  const sends = Array.from({ length: 5 }, () =>
    sandbox.commands.sendStdin(deaf.pid, 'x'.repeat(10e6)).catch((error) => error),
  );
  expect((await Promise.race(sends)).message).toContain('are waiting on this sandbox');
  await deaf.kill();
  await Promise.all(sends);
  const reader = await sandbox.commands.run('head -c 20000000 | wc -c', { background: true, stdin: true });
  await sandbox.commands.sendStdin(reader.pid, 'x'.repeat(20e6));
  expect((await reader.wait()).stdout).toBe('20000000\n');
});

test.each(['small', 'locked'])(
  'under %s, many hogs that are each smaller than the agent do not take it down',
  async (policy) => {
    const sandbox = await sandboxOn(server, { policy });
    await attempt(sandbox, 'for i in $(seq 45); do dd if=/dev/zero bs=5M count=1 2>/dev/null | sleep 2 & done; wait');
    const cat =
      'cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null | grep "^oom_kill "';
    expect(await output(sandbox, cat)).not.toBe('oom_kill 0\n');
  },
);

test('shared memory cannot fill the limit with nobody to kill', async () => {
  const sandbox = await sandboxOn(server);
  expect((await attempt(sandbox, 'head -c 200M /dev/zero >/dev/shm/hog')).stderr).toContain('No space left');
  const leak = `
import ctypes
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
while True: ctypes.memset(libc.shmat(libc.shmget(0, 1 << 20, 0o1600), None, 0), 1, 1 << 20)`;
  expect((await attempt(sandbox, `python -c '${leak}'`)).error).toContain('memory limit');
  expect(await output(sandbox, `ipcs -m | grep -c 0x; python -c "x = b'x' * 50_000_000"; echo ok`)).toBe('0\nok\n');
});

test('files that are larger than the memory limit are no strain on it', async () => {
  const sandbox = await sandboxOn(server, { policy: 'roomy' });
  await sandbox.files.write('big', new Blob(Array(300).fill(Buffer.alloc(2 ** 20, 'x'))).stream());
  expect(await output(sandbox, 'cp big copy; cmp big copy; stat -c %s copy')).toBe(`${300 * 2 ** 20}\n`);
  let size = 0;
  for await (const chunk of await sandbox.files.read('copy', { format: 'stream' })) size += chunk.length;
  expect(size).toBe(300 * 2 ** 20);
});

test('the process limit holds, and is named', async () => {
  const sandbox = await sandboxOn(server);
  const forks = 'import os, time\nfor _ in range(200):\n  if os.fork() == 0: time.sleep(1); os._exit(0)';
  expect((await attempt(sandbox, `python -c '${forks}'`)).error).toBe(
    "exit status 1 (the sandbox's limit of 64 processes was reached)",
  );
});

test.each([
  ['a fork bomb', 'bomb() { bomb | bomb & }; bomb; sleep 600'],
  ['a fork bomb whose shell has ended', 'bomb() { bomb | bomb & }; bomb 2>/dev/null'],
  [
    'a fork bomb of spinning sessions',
    `printf 'int main(){for(;;)if(!fork())setsid();}' | gcc -std=gnu89 -w -xc -o bomb - && ./bomb`,
  ],
])('after %s is killed, the sandbox answers again', async (_, script) => {
  const sandbox = await sandboxOn(server, { policy: 'crowded' });
  const bomb = await sandbox.commands.run(script, { background: true });
  const refusedForks = '/sys/fs/cgroup/pids.events';
  const path = (await sandbox.files.exists(refusedForks)) ? refusedForks : '/sys/fs/cgroup/pids/pids.events';
  await until(async () => (await sandbox.files.read(path)) !== 'max 0\n', 'the limit');
  await expectNeighbourUnharmed();
  expect(await bomb.kill()).toBe(true);
  await until(
    async () => (await output(sandbox, 'ps -eo comm=').catch(() => '')) === 'stockade-agent\nps\n',
    'the bomb to be gone',
  );
});

test('a full disk is named, harms nothing, and can be emptied', async () => {
  const sandbox = await sandboxOn(server);
  await sandbox.files.write('kept', 'old');
  const { error, stderr } = await attempt(sandbox, 'cat /dev/zero >/big', { user: 'root' });
  expect([error, stderr]).toEqual([
    "exit status 1 (the sandbox's disk limit of 64MiB was reached)",
    expect.stringContaining('No space left'),
  ]);
  await expect(sandbox.files.write('more', new Blob([Buffer.alloc(30e6)]))).rejects.toThrow(NotEnoughSpaceError);
  for (const size of [1e6, 30e6])
    await expect(sandbox.files.write('kept', 'x'.repeat(size))).rejects.toThrow(NotEnoughSpaceError);
  expect([await sandbox.files.exists('more'), await sandbox.files.read('kept')]).toEqual([false, 'old']);
  await expectNeighbourUnharmed();
  await sandbox.files.remove('/big');
  expect(await output(sandbox, 'head -c 10M /dev/zero >again; echo ok')).toBe('ok\n');
});

test("a warm slot takes on its sandbox's own limits, processors among them", async () => {
  await server.poolsFull();
  const sandbox = await sandboxOn(server, { policy: 'narrow' });
  const spin =
    'import time\nstart = time.time()\nwhile time.time() < start + 2: pass\nprint(time.process_time() / (time.time() - start))';
  expect(Number(await output(sandbox, `python -c '${spin}'`))).toBeLessThan(0.33);
  expect(await output(sandbox, 'find /sys/fs/cgroup -name pids.max | xargs cat')).toBe('32\n');
});

test.each([
  ['small', 'root'],
  ['locked', 'user'],
])('under %s, no signal from %s ends the agent or opens its debugger', async (policy, user) => {
  const sandbox = await sandboxOn(server, { policy });
  for (const command of [
    'pkill node',
    'pkill -9 -f stockade',
    'kill -9 -1',
    'for signal in $(seq 64); do kill -$signal 1; done',
  ]) {
    await attempt(sandbox, command, { user });
    expect(await output(sandbox, 'echo alive'), command).toBe('alive\n');
  }
  await sleep(200);
  expect(await output(sandbox, 'ss -Hltn sport != :49983')).toBe('');
});

test('if root wrecks the agent, the sandbox is reported lost', async () => {
  const sandbox = await sandboxOn(server);
  await attempt(sandbox, 'prlimit --pid 1 --cpu=1:1; head -c 20G /dev/zero >&2 & disown; sleep 0.1', {
    user: 'root',
  }).catch(() => {});
  await until(async () => !(await sandbox.isRunning()), 'its end', 50_000);
  expect((await auditOf(server, `sandbox=${sandbox.sandboxId}&type=sandbox.end`))[0].details.reason).toBe('lost');
});

test('a sandbox has a bounded number of open calls', async () => {
  const sandbox = await sandboxOn(server);
  const { pid } = await sandbox.commands.run('sleep 600', { background: true });
  const hangUp = new AbortController();
  const headers = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken };
  const request = { method: 'POST', headers, body: jsonFrame('message', { process: { pid } }), signal: hangUp.signal };
  const open = await Promise.all(
    Array.from({ length: 255 }, () => fetch(`${server.url}/process.Process/Connect`, request)),
  );
  await expect(sandbox.commands.run('true')).rejects.toThrow('256 calls open');
  await expectNeighbourUnharmed();
  expect(open).toHaveLength(255);
  hangUp.abort();
  await until(() => sandbox.commands.run('true').catch(() => false), 'the calls to close');
});
