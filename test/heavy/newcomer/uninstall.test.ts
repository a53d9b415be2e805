import { beforeAll, expect, test } from 'vitest';
import { NVM_BIN } from '../nvm.ts';
import { asRoot, asUser, HOME, machine, succeeds } from './machine.ts';

/** Control groups are the host's, and are named after the data directory. */
const ROOTS_DATA = `/root/${machine.user}`;
const AS_ROOT = `cd ${HOME}/stockade && export HOME=/root PATH=${HOME}/${NVM_BIN}:$PATH STOCKADE_DATA_DIR=${ROOTS_DATA} &&`;

const LEAVE_A_SANDBOX = `node --input-type=module -e "
  import { Sandbox } from 'e2b';
  import { localServer } from 'stockade/client';
  console.log((await Sandbox.create({ ...(await localServer()), timeoutMs: 600000 })).sandboxId)"`;

const answering = (answer: string): string =>
  `: >/tmp/screen && { until grep -q 'go ahead' /tmp/screen; do sleep 0.1; done; echo ${answer}; } |
    script --quiet --flush --return --command './stockade uninstall' /tmp/screen`;

const instanceIn = (home: string) =>
  asRoot(`basename -s .json $(grep -l '${home}/[^.]' ${home}/.local/state/stockade/servers/*)`);

/** All that the machine holds of an instance, a line each. */
const traces = (instance: string) =>
  asRoot(`find /sys/fs/cgroup /var/lib/stockade/stores /var/lib/stockade/disks /run/stockade -maxdepth 3 \\
      '(' -name ${instance} -o -lname '${instance}/*' ')' 2>/dev/null
    grep -ls ${instance} /proc/[0-9]*/mounts /proc/[0-9]*/cgroup /sys/block/loop*/loop/backing_file
    true`);

let own: string, roots: string, ownSandbox: string, rootsSandbox: string;

beforeAll(async () => {
  await succeeds(
    'mkdir -p ~/work ~/.config/stockade && echo mine >~/work/notes && echo "pools: []" >~/.config/stockade/stockade.yaml',
  );
  [ownSandbox, rootsSandbox] = await Promise.all([
    succeeds(`STOCKADE_DATA_DIR=~/work ${LEAVE_A_SANDBOX}`).then((id) => id.trim()),
    asRoot(`${AS_ROOT} ${LEAVE_A_SANDBOX}`),
  ]);
  await succeeds('./stockade volumes create kept');
  [own, roots] = await Promise.all([instanceIn(HOME), instanceIn('/root')]);
});

test('it says what it would delete, and deletes nothing without a yes', async () => {
  const { status, stdout, stderr } = await asUser('./stockade uninstall');
  expect(status).not.toBe(0);
  expect(stdout).toContain('end 1 server of yours');
  expect(stdout).toContain(`delete from ${HOME}/work`);
  expect(stderr).toContain('stockade uninstall --all-users');
  expect(stderr).toContain('add --yes');
  expect(await asUser(answering('no'))).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('nothing was deleted'),
  });
  expect(await succeeds('./stockade uninstall --dry-run --yes --all-users')).toContain('end 1 server of OTHER USERS');
  expect(await succeeds(`./stockade exec ${ownSandbox} -- echo alive`)).toBe('alive\n');
});

test("after a yes, all of the user's is gone, and another user's server runs on", async () => {
  expect(await traces(own)).toMatch(/cgroup.*stores.*mounts.*backing_file/s);
  expect(await succeeds(answering('yes'))).toContain(`${HOME}/work stays`);
  await expect.poll(() => traces(own), { timeout: 30_000 }).toBe('');
  expect(await asRoot('ps -o user= -C stockade-server')).toBe('stockade');
  expect(await succeeds('find ~/work ~/.config ~/.cache ~/.local -path "*stockade*" -o -path "*/work/*"')).toBe(
    `${HOME}/work/notes\n`,
  );
  expect(await asRoot(`${AS_ROOT} ./stockade exec ${rootsSandbox} -- true && ./stockade run -- echo new`)).toBe('new');
});

test('with --all-users it leaves no process, mount, control group, file or account', async () => {
  await succeeds('./stockade uninstall --all-users --yes');
  await expect.poll(() => traces(roots), { timeout: 30_000 }).toBe('');
  expect(await asRoot("ps -e -o stat=,args= | grep -v ^Z | grep '[s]tockade' | grep -v enter-machine || true")).toBe(
    '',
  );
  expect(await asRoot('find /var/lib/stockade /run -mindepth 1 -path "*stockade*"')).toBe('');
  expect(await asRoot('getent passwd stockade; getent group stockade; true')).toBe('');
  expect((await asUser('./stockade uninstall --dry-run')).stdout).not.toMatch(/server|account/);
});
