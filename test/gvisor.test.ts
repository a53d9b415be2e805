import { readdirSync, readFileSync, readlinkSync, watch } from 'node:fs';
import { createServer } from 'node:net';
import { Sandbox } from 'e2b';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { guestPids, output, sandboxOn, statusField, useServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { attempt, until } from './support/server.ts';
import { useListener } from './support/upstream.ts';

/** Its rule leads to the echo server, so nothing dials it. */
const ADDRESS = '203.0.113.7';

const echo = await useListener(createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket, { end: false })));
const server = useServer({
  config: `pools: []
policies:
  default:
    tier: gvisor
    limits: { memory: 256MiB, disk: 64MiB, processes: 32 }
    network: [{ allow: "echo.test:7", via: "${echo.via}" }, { allow: "${ADDRESS}:7", via: "${echo.via}" }]
  plain: { filesystem: { sudo: false }, limits: { memory: 256MiB } }`,
});

async function forkOf(sandbox) {
  const [fork] = await sandbox.fork();
  if (fork instanceof Error) throw fork;
  onTestFinished(() => fork.kill());
  return fork;
}

async function untilReady(sandbox, command) {
  const handle = await sandbox.commands.run(command, { background: true, timeoutMs: 0 });
  await until(() => handle.stdout.includes('ready') || handle.stderr, command);
  expect(handle.stderr).toBe('');
  await handle.disconnect();
  return handle.pid;
}

describe('one sandbox', () => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await server.create();
  });

  test("none of its processes is the host's root, and only the gofer has a capability or sees a file", () => {
    const seen = guestPids(server).map((pid) => ({
      isRoot: statusField(pid, 'Uid').split('\t').includes('0'),
      capable: Number.parseInt(statusField(pid, 'CapPrm'), 16) > 0,
      filtered: statusField(pid, 'Seccomp') === '2',
      seesFiles: readdirSync(`/proc/${pid}/root`).includes('usr'),
      shares: ['user', 'mnt', 'pid', 'net', 'ipc', 'uts'].filter(
        (kind) => readlinkSync(`/proc/${pid}/ns/${kind}`) === readlinkSync(`/proc/${server.jailerPid}/ns/${kind}`),
      ),
    }));
    const confined = { isRoot: false, filtered: true, shares: [] };
    expect(seen.filter(({ capable }) => capable)).toEqual([{ ...confined, capable: true, seesFiles: true }]);
    for (const each of seen.filter(({ capable }) => !capable))
      expect(each).toMatchObject({ ...confined, seesFiles: false });
    expect(seen.length).toBeGreaterThan(2);
  });

  test("it sees its own size, and its root has no more capabilities than a container's", async () => {
    const look = "awk '/MemTotal|CapPrm|CapBnd/ { print $2 }' /proc/meminfo /proc/self/status";
    expect(await output(sandbox, look, { user: 'root' })).toBe(`${256 * 1024}\n${'00000000800004fb\n'.repeat(2)}`);
  });

  test('/tmp is on its disk, and the names of a file agree', async () => {
    const script = 'cd /tmp; echo one >a; ln a b; cat b >/dev/null; echo two >>a; stat -c %s b';
    expect(await output(sandbox, script)).toBe('8\n');
    const onHost = guestPids(server).filter((pid) => readdirSync(`/proc/${pid}/root`).includes('tmp'));
    expect(onHost.map((pid) => readFileSync(`/proc/${pid}/root/tmp/b`, 'utf8'))).toEqual(['one\ntwo\n']);
  });

  test('what is not TCP or DNS is refused at once', async () => {
    const script = `exec 3<>/dev/udp/${ADDRESS}/7; echo >&3; cat <&3`;
    expect((await attempt(sandbox, script)).stderr).toContain('Connection refused');
  });

  test('a fork bomb meets the limit, as does the agent, and both leave the sandbox usable', async () => {
    const bomb = await untilReady(
      sandbox,
      `exec perl -e '$| = 1; 1 while defined fork; print "ready"; sleep 1 until 0'`,
    );
    await expect.poll(() => output(sandbox, 'pgrep -cu user', { user: 'root' }), { timeout: 20_000 }).toBe('32\n');
    await expect(sandbox.commands.run('true')).rejects.toThrow('process limit was reached');
    await sandbox.commands.kill(bomb);
    await until(() => sandbox.commands.run('true').catch(() => false), 'room for a command');
  });

  test("the agent outlives root's pkill and kill -9 -1", async () => {
    await attempt(sandbox, 'pkill -9 node; kill -TERM 1; kill -USR1 1; kill -9 -1', { user: 'root' });
    expect(await output(sandbox, 'echo alive')).toBe('alive\n');
  });

  test('it outlives a jailer that dies while it is stopped for a checkpoint, and then ends with nothing left', async () => {
    const old = server.jailerPid;
    const [slot] = readdirSync(`${server.runDir}/slots`);
    await untilReady(
      sandbox,
      `exec python3 -c 'import time; x = b"x" * (99 << 20); print("ready", flush=True); time.sleep(999)'`,
    );
    const watcher = watch(`${server.runDir}/slots/${slot}`);
    const stopped = new Promise((resolve) => watcher.on('change', (_, name) => name === 'sentry.paused' && resolve()));
    const saving = sandbox.createSnapshot().catch((error) => error);
    await stopped;
    watcher.close();
    process.kill(old, 'SIGKILL');
    const { snapshotId } = await saving;
    await until(() => server.jailerPid !== old, 'a new jailer');
    expect(await output(sandbox, 'pgrep -c python3')).toBe('1\n');
    await sandbox.kill();
    if (snapshotId) await Sandbox.deleteSnapshot(snapshotId, server.sdk);
    await expect.poll(() => leftovers(server), { timeout: 20_000 }).toEqual({});
  });
});

test('a checkpoint restores whatever is open, and its source keeps its connections', async () => {
  const source = await sandboxOn(server);
  await source.files.write('held-open.py', readFileSync(`${import.meta.dirname}/support/held-open.py`, 'utf8'));
  await untilReady(source, `exec python3 held-open.py ${ADDRESS}`);
  const report = async (sandbox) => JSON.parse(await output(sandbox, 'cat </dev/tcp/127.0.0.1/7000'));
  const kept = {
    ...{ fresh: ['ping', 'ping'], inner: 'inner', terminal: 'typed\n', watched: true },
    ...{ mapped: ['dirty', 'dirty'], deleted: 'unnamed' },
  };
  const cut = { ...kept, connections: ['reset', 'reset'], woken: ['half open', 'mapped', 'reader'] };

  const fork = await forkOf(source);
  expect(await report(source)).toEqual({ ...kept, connections: ['ping', 'ping'], woken: [] });
  expect(await report(fork)).toEqual(cut);

  await source.pause();
  await source.connect();
  expect(await report(source)).toEqual(cut);

  const before = Date.now();
  const look = 'head -c 16 /dev/urandom | base64; date +%s%3N; ls -A /tmp';
  const [first, second] = await Promise.all([source, fork].map(async (each) => (await output(each, look)).split('\n')));
  expect(first[0]).not.toBe(second[0]);
  for (const [, nowMs, ...inTmp] of [first, second]) {
    expect(Number(nowMs)).toBeGreaterThan(before - 1000);
    expect(Number(nowMs)).toBeLessThan(Date.now() + 1000);
    expect(inTmp).toEqual(['']);
  }
});

describe.each(['default', 'plain'])('under the policy %s, deleted files', (policy) => {
  test('keep their bytes, modes and shared offsets in a copy, unless they are mapped', async () => {
    const sandbox = await sandboxOn(server, { policy });
    const script = `mkfifo go; mkdir gone; cd gone; exec 3>file 4<file 5>>log; rm -r ../gone; printf a >&3; echo x >&5
      (read <~/go; printf b >&3) & sleep 999 & until grep -q 'sleep) S' /proc/$!/stat; do :; done; echo ready
      wait %1; printf c >&3; echo y >&5
      { cat <&4; stat -Lc ' %s' /proc/self/fd/5; jobs -r | wc -l; } >~/part; mv ~/part ~/seen`;
    await untilReady(sandbox, script);
    for (const each of [await forkOf(sandbox), sandbox]) {
      expect(await output(each, 'echo >go; until cat seen 2>/dev/null; do sleep 0.02; done')).toBe('abc 4\n1\n');
    }

    const pid = await untilReady(sandbox, `cp /bin/dash old; exec ./old -c 'rm old; echo ready; read x <go'`);
    await expect(sandbox.createSnapshot()).rejects.toThrow(
      `old (pid ${pid}) still uses /home/user/old, which was deleted`,
    );
    expect(await output(sandbox, `kill -0 ${pid} && echo runs`)).toBe('runs\n');
  });
});

test('a process that grows slowly past the memory limit ends the sandbox, though the host kills only its stub', async () => {
  const sandbox = await sandboxOn(server);
  const hog = `node -e 'for (const held = []; ; ) held.push(Buffer.alloc(1 << 20, 1))'`;
  await expect(output(sandbox, hog)).rejects.toThrow('it went over its memory limit of 256MiB');
});
