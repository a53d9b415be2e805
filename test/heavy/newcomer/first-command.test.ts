import { afterAll, expect, test, vi } from 'vitest';
import { asRoot, asUser, filesOfOthers, HOME, machine } from './machine.ts';

const FIRST_COMMAND = `STOCKADE_IDLE_EXIT=10m ./stockade run -- python3 -c 'print(6 * 7)'`;

afterAll(async () => {
  await asUser('./stockade stop --kill');
  const left = () => asRoot('find /run/stockade -mindepth 1 -type d ! -name id-ranges');
  await vi.waitFor(async () => expect(await left()).toBe(''), { timeout: 90_000 });
});

test('the machine has no runc, mmdebstrap, libnftables, image or system Node, and the checkout is clean', async () => {
  expect(await asRoot('for name in runc mmdebstrap node npm; do command -v $name || true; done')).toBe('');
  expect(await asRoot('find /usr/lib -maxdepth 2 -name "libnftables*"')).toBe('');
  expect(await asRoot('ls -A /var/lib/stockade')).toBe('');
  expect(await asRoot(`stat -c %a ${HOME}`)).toBe('700');
  expect(await asRoot(`ls ${HOME}/stockade`)).not.toMatch(/^(node_modules|dist)$/m);
});

test("the README's first command sets everything up, says so on stderr, and prints 42 alone", async () => {
  const { status, stdout, stderr } = await asUser(FIRST_COMMAND);
  expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: '42\n' });
  for (const step of ['installing npm packages', 'installing runc', 'installing mmdebstrap', 'building the base image'])
    expect(stderr).toContain(`stockade: ${step}`);
  expect(stderr).toMatch(/stockade: installing .*libnftables1/);
  expect(stderr).toMatch(/\] +[1-9]\d%/);
  expect(stderr).not.toContain(machine.marker);
  expect((await asUser('cd dist && echo *.node')).stdout).toBe('better_sqlite3.node koffi.node\n');
});

test("the image has no trace of the passwords of the host's proxy and mirror", async () => {
  const holders = (dir: string) =>
    asRoot(`grep -rlF ${machine.marker} ${dir}; find ${dir} -name '*${machine.marker}*'`);
  expect(await holders('/etc/apt')).toContain('/etc/apt/apt.conf');
  expect(await holders('/var/lib/stockade/images')).toBe('');
  const { stdout } = await asUser(`./stockade run -- sh -c 'apt-config dump; env; cat /etc/apt/sources.list.d/*'`);
  expect(stdout).toContain('deb http://mirror.test/main/ trixie main');
  expect(stdout).not.toMatch(/proxy/i);
});

test('the server runs as the user, and can gain no privilege', async () => {
  const status = await asRoot('cat /proc/$(pgrep -x stockade-server)/status');
  const uid = await asRoot(`id -u ${machine.user}`);
  expect(status).toContain(`Uid:\t${uid}\t${uid}\t${uid}\t${uid}\n`);
  expect(status).toMatch(/^CapPrm:\t0+$/m);
  expect(status).toMatch(/^NoNewPrivs:\t1$/m);
});

test('with sudo taken away, the user goes on using the server, and pastes no key', async () => {
  await asRoot('mv /etc/sudoers.d/newcomer /etc/sudoers.d/newcomer.off');
  try {
    expect((await asUser('sudo --non-interactive true')).status).toBe(1);
    expect(await asUser(FIRST_COMMAND)).toEqual({ status: 0, stdout: '42\n', stderr: '' });
    expect(await asUser('./stockade ls --json')).toMatchObject({ status: 0, stdout: '[]\n' });
    expect((await asUser('./stockade env')).stdout).toMatch(/^export E2B_API_KEY=e2b_[0-9a-f]+$/m);
    const taken = await asUser(`./stockade run --take made:${HOME}/taken -- sudo sh -c 'echo hi >made' && cat ~/taken`);
    expect(taken).toMatchObject({ status: 0, stdout: 'hi\n' });
  } finally {
    await asRoot('mv /etc/sudoers.d/newcomer.off /etc/sudoers.d/newcomer');
  }
});

test("every file in the home is the user's", async () => {
  expect(await filesOfOthers()).toBe('');
});
