import { expect, test } from 'vitest';
import { asRoot, asUser, leftovers, PATIENTLY } from './guest.ts';
import { USER } from './guest-recipe.ts';

test("the guest is Debian's stock kernel under systemd, with cgroup v2 and no network device", async () => {
  const facts = await asRoot('uname -r; cat /proc/1/comm; stat -fc %T /sys/fs/cgroup; ls /sys/class/net');
  expect(facts.split('\n')).toEqual([expect.stringMatching(/^6\.1\.0-\d+-amd64$/), 'systemd', 'cgroup2fs', 'lo']);
  expect(await asRoot(`stat -c '%U %a' ${USER.home}`)).toBe(`${USER.name} 700`);
});

test('the first command prints 42 for a user with sudo, before the modules that it needs are loaded', async () => {
  expect(await asRoot('modprobe --remove loop && cat /proc/modules')).not.toMatch(
    /^(loop|overlay|nf_tables|nft_tproxy) /m,
  );
  const result = await asUser(`STOCKADE_IDLE_EXIT=10m ./stockade run -- python3 -c 'print(6 * 7)'`);
  expect(result, result.stderr).toMatchObject({ status: 0, stdout: '42\n' });
});

test("the server is the user's, and so is every file in her home", async () => {
  expect(await asRoot('ps -o user= -C stockade-server')).toBe(USER.name);
  expect(await asRoot(`find ${USER.home} ! -user ${USER.name}`)).toBe('');
});

test('the CLI names the limit that ended a command', async () => {
  const { status, stderr } = await asUser(`./stockade run --memory 64MiB -- python3 -c 'b"x" * 2 ** 28'`);
  expect(stderr).toMatch(/memory limit of 64 ?MiB was reached/);
  expect(status).toBe(137);
});

test('nothing is left once the server has stopped', async () => {
  expect(await leftovers()).toContain('stockade-jailer');
  expect(await asUser('./stockade stop')).toMatchObject({ status: 0 });
  await expect.poll(leftovers, PATIENTLY).toBe('');
});
