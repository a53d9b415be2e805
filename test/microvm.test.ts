import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { guestPids, ofEachProcess, output, statusField, useServer } from './support/fixtures.ts';
import { attempt, run, until } from './support/server.ts';
import { stateOf } from './support/state.ts';
import { EMULATED } from './support/tiers.ts';

const OPEN_FILES = 8192;
const config = `
host: { ${EMULATED} }
pools: []
policies:
  default: { tier: microvm, limits: { cpus: 1, memory: 256MiB } }
  pair: { limits: { cpus: 2, memory: 2GiB } }
  tiny: { limits: { memory: 128MiB } }`;

const server = useServer({ config, via: ['prlimit', `--nofile=${OPEN_FILES}`] });
const ROOT = { user: 'root' };
const create = (policy) => server.create({ policy, timeoutMs: 600_000, requestTimeoutMs: 180_000 });

/** The host's init may be slow to collect what has ended. */
function running() {
  const pids = guestPids(server);
  return ofEachProcess('status').filter(({ pid, text }) => pids.includes(pid) && !/^State:\s+[ZX]/m.test(text));
}

/** Of the one microVM that runs. */
function processes() {
  const all = running();
  const pidOf = (name) => all.find(({ text }) => text.startsWith(`Name:\t${name}`)).pid;
  return { monitor: pidOf('stockade-monito'), virtiofsd: pidOf('virtiofsd'), qemu: pidOf('qemu') };
}

const descriptorsOf = (pid) => readdirSync(`/proc/${pid}/fd`).map((fd) => `/proc/${pid}/fd/${fd}`);
const onHost = (path) => readFileSync(`/proc/${processes().monitor}/root/share/root${path}`, 'utf8');

async function expectLost(sandbox) {
  await until(async () => (await stateOf(server, sandbox)) !== 'running', 'the sandbox to end');
  await until(() => running().length === 0, 'all its processes to end');
}

test('a policy with too little memory for a kernel is refused, with the fix', async () => {
  await expect(server.create({ policy: 'tiny' })).rejects.toThrow(/400: .*at least 256MiB.*not 128MiB.*limits\.memory/);
});

describe('one microVM:', () => {
  let sandbox;
  beforeAll(async () => {
    sandbox = await create();
  }, 180_000);

  test('its three processes have no privilege on the host, and no network', () => {
    const { monitor, virtiofsd, qemu } = processes();
    expect(running()).toHaveLength(3);
    const base = Number(readFileSync(`/proc/${qemu}/uid_map`, 'utf8').trim().split(/\s+/)[1]);
    const factsOf = (pid) => ({
      uids: [...new Set(statusField(pid, 'Uid').split('\t'))].map((uid) => uid - base),
      capabilities: Number.parseInt(statusField(pid, 'CapPrm'), 16),
      filters: statusField(pid, 'Seccomp_filters') - statusField(process.pid, 'Seccomp_filters'),
    });
    expect(base).toBeGreaterThan(65_535);
    expect([monitor, virtiofsd, qemu].map(factsOf)).toEqual([
      { uids: [65_532], capabilities: 0, filters: 1 },
      { uids: [0], capabilities: 0x8000_00db, filters: 2 },
      { uids: [65_533], capabilities: 0, filters: 2 },
    ]);
    expect([statusField(qemu, 'CapBnd'), statusField(qemu, 'NoNewPrivs')]).toEqual(['0000000000000000', '1']);
    for (const kind of ['user', 'mnt', 'net', 'pid', 'ipc', 'uts']) {
      for (const other of [process.pid, server.jailerPid]) {
        expect(readlinkSync(`/proc/${qemu}/ns/${kind}`)).not.toBe(readlinkSync(`/proc/${other}/ns/${kind}`));
      }
    }
  });

  test("QEMU's user sees neither the guest's files nor the other processes, and holds no stored memory", async () => {
    const { qemu } = processes();
    const as = (id, command) =>
      run('nsenter', ['-t', `${qemu}`, '-U', '-m', '-p', '-S', id, '-G', id, '/usr/bin/busybox', 'sh', '-c', command]);
    expect((await as('0', 'ls /share/root')).stdout).toContain('home');
    const { stdout, stderr } = await as('65533', 'ls /share/root; cat /proc/*/comm; touch /usr/x');
    expect(stderr).toMatch(/root: Permission denied[\s\S]*Read-only/);
    expect(stdout).toContain('qemu');
    expect(stdout).not.toMatch(/virtiofsd|monito/);
    expect((await run('ls', ['-l', `/proc/${qemu}/fd`])).stdout).toMatch(/^(?!.*booted).*channel\.in/s);
  });

  test('the guest has no network device and no virtualisation, and its root has what it has in a container', async () => {
    const script = `echo /sys/class/net/* /sys/bus/virtio/devices/*; grep -cwE 'vmx|svm' /proc/cpuinfo
      grep CapBnd /proc/self/status; unshare --user true || echo refused`;
    expect((await output(sandbox, script, ROOT)).split('\n')).toEqual([
      '/sys/class/net/lo /sys/bus/virtio/devices/virtio0 /sys/bus/virtio/devices/virtio1',
      ...['0', 'CapBnd:\t00000000800004fb', 'refused', ''],
    ]);
  });

  test("the guest makes no device, no whiteout and none of the overlay's own attributes", async () => {
    const script = `mknod /disk b 8 0; mknod /whiteout c 0 0; ls -d /disk /whiteout
      perl -e 'syscall 188, $p = "/usr/share", $n = "user.overlay.opaque", $v = "y", 1, 0'`;
    expect((await attempt(sandbox, script, ROOT)).stdout).toBe('');
  });

  test('a group of the user opens a directory, and a write by another takes setuid away', async () => {
    await output(sandbox, 'install -d -m 770 -g sudo /team; install -m 4777 /dev/null /team/program', ROOT);
    const script = 'touch /team/mine; echo >> /team/program; stat -c "%U %a" /team/*';
    expect(await output(sandbox, script)).toBe('user 644\nroot 777\n');
  });

  test('a write is on the host when it returns, and one to a shared mapping soon after', async () => {
    const script = `$| = 1; open F, "+>", "/tmp/direct"; syswrite F, "written"; $map = syscall 9, 0, 7, 3, 1, fileno F, 0;
      print "open"; <STDIN>; pipe R, W; syswrite W, "mapped!"; syscall 0, fileno R, $map, 7; sleep`;
    const writer = await sandbox.commands.run(`exec perl -e '${script}'`, { background: true, stdin: true });
    await until(() => writer.stdout === 'open', 'the write');
    expect(onHost('/tmp/direct')).toBe('written');
    await sandbox.commands.sendStdin(writer.pid, '\n');
    await until(() => onHost('/tmp/direct') === 'mapped!', 'the mapping to be written back');
    await writer.kill();
  });

  test("files of different layers have different numbers, and looking at many does not use up virtiofsd's descriptors", async () => {
    const numbers = await output(
      sandbox,
      'stat -c %i /team; find /usr -type f -size +0 -printf "%i\\n" | head -n 3500',
    );
    const [own, ...image] = numbers.trim().split('\n').map(BigInt);
    expect(image).toHaveLength(3500);
    expect(image[0] >> 32n).not.toBe(own >> 32n);
    const { virtiofsd } = processes();
    await until(() => descriptorsOf(virtiofsd).length < 3000, 'the guest to let go of them');
  });

  test('a deleted file that is still open refuses a pause, which names it, and the sandbox runs on', async () => {
    const script = 'exec 3> /tmp/gone; rm /tmp/gone; echo ready; read; echo on';
    const holder = await sandbox.commands.run(script, { background: true, stdin: true });
    await until(() => holder.stdout, 'the file to be deleted');
    await expect(sandbox.pause()).rejects.toThrow('still uses /tmp/gone, which has been deleted');
    const again = await sandbox.commands.connect(holder.pid);
    await sandbox.commands.sendStdin(holder.pid, '\n');
    expect((await again.wait()).stdout).toBe('on\n');
  });

  test("a command's timeout outlasts a snapshot of the files alone", async () => {
    const command = await sandbox.commands.run('exec sleep 999', { background: true, timeoutMs: 2500 });
    await command.disconnect();
    const path = `/stockade/v1/sandboxes/${sandbox.sandboxId}/snapshots`;
    expect((await server.api('POST', path, { body: { filesOnly: true } })).status).toBe(201);
    await until(async () => (await sandbox.commands.list()).every(({ pid }) => pid !== command.pid), 'its timeout');
  });

  test('it outlives its jailer, and a renamed file stays open through a pause to disk', async () => {
    const script = 'exec 3> /tmp/a; echo 1 >&3; mv /tmp/a /tmp/b; echo ready; read; echo 2 >&3; cat /tmp/b';
    const holder = await sandbox.commands.run(script, { background: true, stdin: true });
    await until(() => holder.stdout, 'the file to be opened');
    const jailer = server.jailerPid;
    process.kill(jailer, 'SIGKILL');
    await until(() => server.jailerPid !== jailer, 'another jailer');
    await until(() => sandbox.pause().catch(() => false), 'the pause', 60_000);
    await until(() => running().length === 0, 'its memory to be freed');
    await sandbox.connect();
    const again = await sandbox.commands.connect(holder.pid);
    await sandbox.commands.sendStdin(holder.pid, '\n');
    expect((await again.wait()).stdout).toBe('1\n2\n');
    // Had the guest marked it opaque, the overlay would now hide the image's part of it.
    expect(await sandbox.files.exists('/usr/share/base-files')).toBe(true);
  });

  test("a panic of the guest's kernel ends the sandbox", async () => {
    await expect(sandbox.commands.run('echo c > /proc/sysrq-trigger', ROOT)).rejects.toThrow();
    await expectLost(sandbox);
  });
});

test('a new guest has the time of the host, and ends with its virtiofsd', async () => {
  const sandbox = await create();
  const before = Date.now();
  const guestMs = Number(await output(sandbox, 'date +%s%3N'));
  expect(guestMs).toBeGreaterThan(before - 5000);
  expect(guestMs).toBeLessThan(Date.now() + 1000);
  process.kill(processes().virtiofsd, 'SIGKILL');
  await expectLost(sandbox);
});

test('a process that carries on draws no random number that its original does, even at once', async () => {
  // With one processor, the agent usually runs first. The contract suite boots this size too.
  const sandbox = await create('pair');
  const script = `$| = 1; open F, ">", "/dev/shm/drawn"; print "ready"; ($time, $random) = ("x" x 16, "x" x 16);
    for (;;) { syscall 228, 1, $time; syscall 318, $random, 16, 0;
      syswrite F, unpack("H*", $random . $time) . "\\n"; select undef, undef, undef, 0.001 }`;
  const drawer = await sandbox.commands.run(`exec perl -e '${script}'`, { background: true, timeoutMs: 0 });
  await until(() => drawer.stdout, 'the first draw');
  await drawer.disconnect();
  const [fork] = await sandbox.fork({ requestTimeoutMs: 180_000 });
  if (fork instanceof Error) throw fork;
  const drawnIn = async (each) => {
    await each.commands.kill(drawer.pid);
    expect(await each.files.read('/proc/self/cgroup')).toBe('0::/sandbox\n');
    return (await each.files.read('/dev/shm/drawn')).split('\n');
  };
  const [ours, theirs] = await Promise.all([sandbox, fork].map(drawnIn));
  // A draw from before the fork is in both, with the same time.
  const draws = new Set([...ours, ...theirs]);
  expect(draws.size).toBeGreaterThan(Math.max(ours.length, theirs.length));
  expect(new Set([...draws].map((line) => line.slice(0, 32))).size).toBe(draws.size);
}, 240_000);
