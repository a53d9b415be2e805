import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';

const server = useServer({
  config: `
pools: []
policies:
  default: { tier: gvisor }
  real: { tier: container }
  rootless: { filesystem: { sudo: false } }`,
});
let sandbox;
let container;
beforeAll(async () => {
  const options = { timeoutMs: 600_000 };
  [sandbox, container] = await Promise.all([server.create(options), server.create({ ...options, policy: 'real' })]);
});

const asRoot = (where, script) => output(where, script, { user: 'root' });
const count = async (pattern) => Number((await attempt(sandbox, `pgrep -cxf '${pattern}'`)).stdout);

describe("under gVisor, sudo does what a container's real one does with", () => {
  const who = `sh -c 'id -u; id -g; id -G; pwd; umask'`;
  const variables = `env | grep -v -e ^E2B_ -e ^_= -e ^SHLVL= | sort`;
  const given = 'KEEP=1 LC_TIME=C LANGUAGE=a/b PYTHONPATH=/p TERM=vt100 NODE_OPTIONS=--nonsense';
  test.each([
    [
      'its descriptors',
      `(echo a; echo in | /usr/bin/sudo sh -c 'cat; echo err >&2; exit 5'; echo $?) >/tmp/o; cat /tmp/o`,
    ],
    ['a death by signal', `python3 -c "import subprocess as s; print(s.call(['sudo', 'sh', '-c', 'kill \\$\\$']))"`],
    [
      'users and groups',
      `mkdir -pm 700 ~/shut; cd ~/shut; umask 007; sudo -nHu nobody --group=adm -- ${who}; sudo -g adm id -g`,
    ],
    ['variables', `${given} sudo --preserve-env=KEEP,NODE_OPTIONS SET='a b' ${variables}`],
    ['all variables', `${given} sudo -E ${variables}`],
    ['shells', `sudo -i echo '$0 $PWD $HOME' 'a  b;'; echo 'echo $USER $PWD' | sudo -s`],
    ['a script with no #!', `echo 'echo $1; id -u' >plain; chmod +x plain; sudo ./plain one`],
    ['questions', 'sudo -k && sudo -l id -u'],
    ['what does not exist', 'sudo nonesuch; sudo -u nonesuch id 2>&1 | head -1'],
  ])('%s', async (_, script) => {
    const [ours, real] = await Promise.all([sandbox, container].map((each) => attempt(each, script)));
    expect(real.stdout).not.toBe('');
    expect(ours).toEqual(real);
  });
});

test('an option that it lacks is refused', async () => {
  const { stderr, exitCode } = await attempt(sandbox, 'sudo -b id');
  expect([stderr.split('\n')[0], exitCode]).toEqual(['sudo: the option -b is not available under gVisor', 1]);
});

test('the command gets the signals that sudo does not ignore, and ends with it', async () => {
  const script = `nohup sudo sh -c 'trap "echo got" TERM; echo ready; sleep 311 & wait; wait' & echo $! >/tmp/sudo.pid; wait`;
  const command = await sandbox.commands.run(script, { background: true });
  await until(async () => (await count('sleep 311')) === 1, 'the command');
  await output(sandbox, 'kill -HUP $(</tmp/sudo.pid); kill -TERM $(</tmp/sudo.pid)');
  await until(() => command.stdout === 'ready\ngot\n', 'the trap');
  await output(sandbox, 'kill -KILL $(</tmp/sudo.pid)');
  await until(async () => (await count('sleep 311')) === 0, 'its end');
});

test('at a terminal the command reads the keys, and Ctrl-C ends it', async () => {
  let screen = '';
  const terminal = await sandbox.pty.create({ cols: 91, rows: 17, onData: (bytes) => (screen += Buffer.from(bytes)) });
  const shows = async (keys, text) => {
    await sandbox.pty.sendInput(terminal.pid, Buffer.from(keys));
    await until(() => screen.includes(text), `"${text}" in ${JSON.stringify(screen)}`);
  };
  await shows(`sudo sh -c 'stty size; read line; echo "<$line>"; exec sleep 312'\n`, '17 91');
  await shows('typed\n', '<typed>');
  screen = '';
  await shows('\x03', '$ ');
  await shows('echo "status $?"\n', 'status 130');
  await sandbox.pty.kill(terminal.pid);
});

test('only accounts that sudoers names may use it, whoever they say they are', async () => {
  const result = await attempt(sandbox, 'USER=user LOGNAME=user SUDO_UID=1000 sudo id', { user: 'nobody' });
  expect(result).toMatchObject({ stdout: '', stderr: expect.stringContaining('does not allow nobody'), exitCode: 1 });
});

test('root sees the real file, and it works; a shell that is open has sudo again once it is replaced as dpkg does', async () => {
  const script = 'ulimit -n 64; sudo -u nobody whoami; sha256sum /usr/bin/sudo; grep CapBnd /proc/self/status';
  expect(await asRoot(sandbox, script)).toBe(await asRoot(container, script));
  const upgrade = 'cd /usr/bin; cp -p sudo sudo.new; ln sudo sudo.old; mv sudo.new sudo; rm sudo.old';
  expect(await output(sandbox, `sudo sh -ec '${upgrade}' && sudo whoami`)).toBe('root\n');
});

test('in a fork, which has a boot id of its own, a call that was under way goes on and new ones work', async () => {
  const identity = 'cat /proc/sys/kernel/random/boot_id; sudo cat /proc/sys/kernel/random/boot_id';
  const reader = await sandbox.commands.run('sudo head -n1', { background: true, stdin: true });
  await until(async () => (await count('head -n1')) === 1, 'the command');
  const [fork] = await sandbox.fork();
  onTestFinished(() => fork.kill());
  const followed = await fork.commands.connect(reader.pid);
  await Promise.all([fork, sandbox].map((each) => each.commands.sendStdin(reader.pid, `${each.sandboxId}\n`)));
  expect([(await followed.wait()).stdout, (await reader.wait()).stdout]).toEqual([
    `${fork.sandboxId}\n`,
    `${sandbox.sandboxId}\n`,
  ]);
  const ids = await Promise.all([fork, sandbox].map((each) => output(each, identity)));
  expect(ids).toEqual(Array(2).fill(expect.stringMatching(/^([\da-f-]{36}\n)\1$/)));
  expect(ids[0]).not.toBe(ids[1]);
});

test('it is refused where the image has none, and where the policy forbids it', async () => {
  await asRoot(sandbox, 'rm /usr/bin/sudo');
  expect((await attempt(sandbox, 'sudo id')).exitCode).toBe(127);
  expect((await attempt(sandbox, '/.stockade/sudo.cjs id')).stderr).toBe('sudo: this image has no sudo\n');
  const rootless = await sandboxOn(server, { policy: 'rootless' });
  const { stdout, stderr } = await attempt(rootless, 'sudo id; /.stockade/sudo.cjs id');
  expect([stdout, stderr]).toEqual(['', expect.stringContaining("this sandbox's policy does not allow sudo")]);
});
