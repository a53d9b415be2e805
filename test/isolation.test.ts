import { once } from 'node:events';
import { existsSync, readFileSync, readlinkSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { guestPids, ofEachProcess, output, sandboxOn, slotOf, statusField, useServer } from './support/fixtures.ts';
import { attempt, run, until } from './support/server.ts';

const config =
  'pools: []\npolicies: { sealed: { filesystem: { root: read-only } }, plain: { filesystem: { sudo: false } } }';
const server = useServer({ config, env: { HOST_ONLY: 'host-variable' } });
const NAMESPACES = ['user', 'pid', 'mnt', 'net', 'ipc', 'uts', 'cgroup'];
const every = (value, record) => Object.fromEntries(Object.keys(record).map((key) => [key, value]));

describe('root inside a sandbox', () => {
  let sandbox;
  let neighbour;
  let probe;
  const asRoot = async (command, where = sandbox) => (await attempt(where, command, { user: 'root' })).stdout.trim();
  beforeAll(async () => {
    [sandbox, neighbour] = [await server.create(), await server.create({ envs: { THEIRS: 'neighbour-variable' } })];
    await sandbox.files.write('/probe.py', readFileSync(`${import.meta.dirname}/support/probe.py`, 'utf8'));
    probe = JSON.parse(await output(sandbox, 'python /probe.py', { user: 'root' }));
  });

  test('has namespaces that neither the host, the jailer nor a neighbour has', async () => {
    for (const kind of NAMESPACES) {
      const inside = await Promise.all(
        [sandbox, neighbour].map((where) => asRoot(`readlink /proc/self/ns/${kind}`, where)),
      );
      for (const pid of ['self', server.jailerPid])
        expect(new Set([...inside, readlinkSync(`/proc/${pid}/ns/${kind}`)]).size, kind).toBe(3);
    }
  });

  test('is an unprivileged id on the host, in a range of its own', async () => {
    const maps = await Promise.all([sandbox, neighbour].map((where) => asRoot('xargs </proc/self/uid_map', where)));
    const [ours, theirs] = maps.map((map) => Number(/^0 (\d+) 65536$/.exec(map)[1]));
    expect(Math.abs(ours - theirs)).toBeGreaterThanOrEqual(65_536);
    expect(
      guestPids(server)
        .map((pid) => Number.parseInt(statusField(pid, 'Uid'), 10))
        .sort(),
    ).toEqual([ours, theirs].sort());
    expect(Math.min(ours, theirs)).toBeGreaterThan(1e9);
  });

  test('holds eight capabilities, and can gain no other', async () => {
    expect(await asRoot("grep -E '^Cap(Eff|Bnd)' /proc/self/status | cut -f2 | uniq")).toBe('00000000800004fb');
    expect(probe.device).toBe('EPERM');
  });

  test('cannot make namespaces or mounts, or reach the riskier parts of the kernel', () => {
    expect(probe.calls).toEqual(every('EPERM', probe.calls));
    expect(probe.clone3).toBe('ENOSYS');
  });

  test('can open only Unix, TCP, UDP and route-netlink sockets', () => {
    expect(probe.barredSockets).toEqual(every('EPERM', probe.barredSockets));
    expect(new Set(probe.barredNetlink)).toEqual(new Set(['EPROTONOSUPPORT']));
    expect(new Set(probe.ordinarySockets)).toEqual(new Set(['allowed']));
  });

  test("has only its own loopback, and reaches neither the host's nor a neighbour's", async () => {
    const abstractName = `stockade-test-${process.pid}`;
    const listeners = [createServer().listen(0, '127.0.0.1'), createServer().listen(`\0${abstractName}`)];
    onTestFinished(() => listeners.map((listener) => listener.close()));
    await once(listeners[0], 'listening');
    await neighbour.commands.run('python -m http.server 80', { background: true });
    const reaches = (port, where) =>
      asRoot(`(echo >/dev/tcp/127.0.0.1/${port}) 2>/dev/null && echo yes || echo no`, where);
    await until(async () => (await reaches(80, neighbour)) === 'yes', "the neighbour's server");
    for (const port of [80, listeners[0].address().port, server.port]) expect(await reaches(port)).toBe('no');
    expect(await asRoot(`grep -c ${abstractName} /proc/net/unix`)).toBe('0');
    expect([probe.interfaces, await asRoot('ip route show table all | grep -vc "dev lo"')]).toEqual([['lo'], '0']);
    expect(await asRoot('ip addr add 127.0.0.9/8 dev lo 2>&1')).toContain('not permitted');
  });

  test('sees no file, process, variable or shared memory of the host or a neighbour', async () => {
    const marker = `marker-${server.instance}`;
    writeFileSync(`${server.home}/${marker}`, '');
    await neighbour.commands.run(`touch /${marker} /tmp/${marker} /dev/shm/${marker}; ipcmk -Q; sleep 304 &`, {
      user: 'root',
    });
    expect(await asRoot(`find / -path /proc -prune -o -name ${marker} -print -o -name stockade.db -print`)).toBe('');
    expect(await asRoot('ps -eo comm=')).toBe('stockade-agent\nps');
    expect(await asRoot('ipcs | grep -c 0x')).toBe('0');
    const names = 'E2B_SANDBOX E2B_SANDBOX_ID E2B_TEMPLATE_ID HOME LANG LOGNAME PATH PWD SHELL SHLVL USER _';
    expect(await asRoot('env | cut -d= -f1 | sort | xargs')).toBe(names);
    expect(await asRoot('ls /dev | xargs')).toMatch(
      /^(core )?fd full null ptmx pts random shm stderr stdin stdout tty urandom zero$/,
    );
  });

  test('finds /proc masked, and in /sys only processors and its own limits', async () => {
    expect(
      await asRoot(
        'cd /proc; cat kallsyms kcore keys cmdline diskstats partitions timer_list interrupts; ls -A fs bus | grep -v :',
      ),
    ).toBe('');
    expect(await asRoot('cd /sys; ls -d * devices/* fs/* | xargs')).toBe('devices devices/system fs fs/cgroup');
    expect(await asRoot('find /sys/fs/cgroup -name pids.max | xargs cat')).toBe('1024');
  });

  test('can write nothing that enforces it, and cannot touch the agent', async () => {
    expect(probe.writes).toEqual(every(expect.stringMatching(/^(EROFS|EACCES)$/), probe.writes));
    expect(probe.cgroupWrites).toEqual(['EROFS']);
    expect(await asRoot('echo max 2>&1 >$(find /sys/fs/cgroup -name pids.max)')).toMatch(/Read-only|denied/);
    expect(probe.agent).toEqual(['EACCES', 'EACCES']);
  });

  test("cannot have its memory dumped to the host's core handler", () => {
    expect(probe.coreLimit).toEqual([1, 1]);
  });

  test('changes its own copy of the image only', async () => {
    await asRoot('echo changed >/etc/hostname; rm /usr/bin/jq');
    for (const where of [neighbour, await sandboxOn(server)])
      expect(await output(where, 'cat /etc/hostname; jq -n 1')).toBe('sandbox\n1\n');
  });

  test("cannot use up a neighbour's, or the host's, allowance of inotify instances", async () => {
    const hog =
      'import ctypes, time\nwhile ctypes.CDLL(None).inotify_init() >= 0: pass\nopen("/tmp/hogged", "w"); time.sleep(60)';
    const command = await sandbox.commands.run(`python -c '${hog}'`, { background: true });
    await until(() => sandbox.files.exists('/tmp/hogged'), 'the allowance to run out');
    await (await neighbour.files.watchDir('/tmp', () => {})).stop();
    expect((await run(process.execPath, ['-e', 'fs.watch("/").close()'])).status).toBe(0);
    await command.kill();
  });

  test("a caller's variables reach its commands, and no process of ours", async () => {
    const envs = { LD_PRELOAD: '/caller-set.so', NODE_OPTIONS: '--require /caller-set.js' };
    expect(await output(await sandboxOn(server, { envs }), 'echo $LD_PRELOAD')).toBe('/caller-set.so\n');
    const ours = new Set([server.process.pid, server.jailerPid, ...guestPids(server)]);
    const environments = ofEachProcess('environ').filter(({ pid }) => ours.has(pid));
    expect(environments.length).toBeGreaterThan(4);
    for (const { text } of environments) expect(text).not.toMatch(/caller-set|host-variable|e2b_/);
  });
});

describe('the filesystem policy', () => {
  test('strict has a read-only root, and no root user by any road', async () => {
    const sandbox = await sandboxOn(server, { policy: 'strict' });
    expect(
      await output(sandbox, 'touch ~/a /tmp/a /var/tmp/a; touch /code/a 2>&1; sudo id >/dev/null 2>&1 || echo no sudo'),
    ).toMatch(/Read-only file system\nno sudo\n$/);
    expect(await output(sandbox, "grep -hE '^(Uid|CapBnd|NoNewPrivs)' /proc/1/status | cut -f2 | xargs")).toBe(
      '1000 0000000000000000 1\n',
    );
    await expect(sandbox.commands.run('id', { user: 'root' })).rejects.toThrow(
      'Policy "strict" allows only the user "user"',
    );
    await expect(sandbox.files.read('/etc/shadow', { user: 'root' })).rejects.toThrow('allows only the user');
    await expect(sandbox.files.read('/etc/shadow')).rejects.toThrow('permission denied');
    await expect(sandbox.files.write('/code/a', 'x')).rejects.toThrow('read-only');
    await sandbox.files.write('dir/file', 'x');
    expect(
      await output(
        sandbox,
        'until grep -q 1000 /proc/$$/oom_score_adj; do :; done; cat dir/file /proc/self/oom_score_adj',
      ),
    ).toBe('x1000\n');
  });

  test('a read-only root holds against root, and against the agent', async () => {
    const sandbox = await sandboxOn(server, { policy: 'sealed' });
    const { stdout } = await attempt(sandbox, 'mount -o remount,rw / 2>/dev/null; touch /etc/new 2>&1', {
      user: 'root',
    });
    expect(stdout).toContain('Read-only file system');
    await expect(sandbox.files.write('/etc/new', 'x', { user: 'root' })).rejects.toThrow('read-only');
  });

  test("without sudo, the file API has only the user's rights", async () => {
    const sandbox = await sandboxOn(server, { policy: 'plain' });
    await sandbox.files.write('/code/a', 'x');
    await expect(sandbox.files.write('/etc/passwd', 'x')).rejects.toThrow('permission denied');
  });
});

describe('on the host', () => {
  test('the server is not root, and cannot become it', () => {
    const field = (name) => statusField(server.process.pid, name);
    expect(field('Name')).toBe('stockade-server');
    expect(`${field('Uid')} ${field('Gid')} ${field('Groups')}`.split(/\s+/)).not.toContain('0');
    expect([field('CapPrm'), field('NoNewPrivs')]).toEqual(['0000000000000000', '1']);
  });

  test("a guest's fsync reaches the host's disk", async () => {
    const slot = await slotOf(await sandboxOn(server));
    const { stdout } = await run('sh', ['-c', `grep -l ${slot} /sys/block/loop*/loop/backing_file`]);
    const ours = /loop\d+/.exec(stdout)[0];
    expect(readFileSync(`/proc/fs/ext4/${ours}/options`, 'utf8').split('\n')).toEqual(
      expect.arrayContaining(['barrier', 'data=ordered']),
    );
  });

  test("the server can write nothing of the jailer's, and other users can reach nothing of either", async () => {
    const slot = await slotOf(await sandboxOn(server));
    const as = (uid, ...command) => run('setpriv', [`--reuid=${uid}`, `--regid=${uid}`, '--clear-groups', ...command]);
    const disk = `/var/lib/stockade/disks/${server.instance}/${slot}`;
    const sockets = [`${server.runDir}/jailer.sock`, `${server.runDir}/slots/${slot}/channel.sock`];
    const serverUid = statSync(server.stateDir).uid;
    for (const path of [
      disk,
      server.runDir,
      `${server.runDir}/slots/${slot}`,
      readlinkSync(`/proc/${server.jailerPid}/exe`),
    ]) {
      expect([existsSync(path), (await as(serverUid, 'test', '-w', path)).status], path).toEqual([true, 1]);
    }
    for (const path of [disk, ...sockets])
      expect((await as(54_321, 'test', '-r', path, '-o', '-w', path)).status, path).toBe(1);
  });
});
