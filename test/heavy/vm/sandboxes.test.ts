import { randomBytes } from 'node:crypto';
import { Sandbox } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { attempt } from '../../support/server.ts';
import { asRoot, PATIENTLY } from './guest.ts';
import { create, sdk, stdoutOf, useService } from './service.ts';

useService(`
pools: [{ size: 1 }]
policies:
  default: { limits: { cpus: 1, memory: 256MiB } }
`);

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await create();
});

test('the SDK moves files in and out, and runs commands on them', async () => {
  const bytes = randomBytes(2 ** 20);
  await sandbox.files.write('in', new Blob([bytes]));
  await stdoutOf(sandbox, 'cp in out');
  expect(bytes.equals(await sandbox.files.read('out', { format: 'bytes' }))).toBe(true);
  expect(await attempt(sandbox, 'echo oops >&2; exit 3')).toMatchObject({ exitCode: 3, stderr: 'oops\n' });
});

test('a terminal answers', async () => {
  let shown = '';
  const terminal = await sandbox.pty.create({
    ...{ cols: 80, rows: 24, timeoutMs: 0 },
    onData: (bytes) => void (shown += Buffer.from(bytes)),
  });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
  await terminal.wait();
  expect(shown).toContain('24 80');
});

test('metrics come from the unified hierarchy', async () => {
  await expect.poll(async () => (await sandbox.getMetrics()).length, PATIENTLY).toBeGreaterThan(0);
  const { memUsed, memTotal } = (await sandbox.getMetrics()).at(-1);
  expect(memTotal).toBe(256 * 2 ** 20);
  expect(memUsed).toBeGreaterThan(2 ** 20);
  expect(memUsed).toBeLessThan(memTotal);
});

test('sudo gives a root that can change the image, and that is nobody on the host', async () => {
  const script = 'sudo sh -c "id -u; echo changed >>/etc/hostname; rm -r /usr/share/base-files"; tail -1 /etc/hostname';
  expect(await stdoutOf(sandbox, script)).toBe('0\nchanged');
  const [, hostId] = (await stdoutOf(sandbox, 'cat /proc/self/uid_map')).split(/\s+/);
  expect(Number(hostId)).toBeGreaterThan(65_535);
  expect(await asRoot('cat /var/lib/stockade/images/base-*/rootfs/etc/hostname')).toBe('sandbox');
});

test('root sees its own cgroup alone, and cannot lift its limits', async () => {
  const view = await stdoutOf(
    sandbox,
    'cd /sys/fs/cgroup; cat /proc/self/cgroup memory.max memory.swap.max; find * -type d',
  );
  expect(view).toBe(`0::/\n${256 * 2 ** 20}\n0`);
  const { stderr } = await attempt(sandbox, 'echo max >/sys/fs/cgroup/memory.max', { user: 'root' });
  expect(stderr).toContain('Read-only file system');
});

test('shared memory goes with its last user inside, and the host keeps its own setting', async () => {
  const read = 'cat /proc/sys/kernel/shm_rmid_forced';
  expect([await stdoutOf(sandbox, read), await asRoot(read)]).toEqual(['1', '0']);
});

test('strict has no sudo and a read-only root, but a home to write in', async () => {
  const strict = await create('strict');
  expect((await attempt(strict, 'sudo true')).stderr).toContain('no new privileges');
  expect((await attempt(strict, 'touch /code/file')).stderr).toContain('Read-only file system');
  expect(await stdoutOf(strict, 'echo kept | tee file >/tmp/file; cat file /tmp/file')).toBe('kept\nkept');
  await strict.kill();
});

test('a sandbox is listed until it is killed', async () => {
  const listed = async () => (await Sandbox.list(sdk).nextItems()).map(({ sandboxId }) => sandboxId);
  expect(await listed()).toContain(sandbox.sandboxId);
  await sandbox.kill();
  expect(await listed()).not.toContain(sandbox.sandboxId);
});
