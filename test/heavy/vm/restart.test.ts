import { Sandbox } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { attempt } from '../../support/server.ts';
import { asRoot, leftovers, PATIENCE_MS, PATIENTLY } from './guest.ts';
import { create, sdk, stdoutOf, untilReady, useService } from './service.ts';

useService(`
pools: []
policies:
  default: { limits: { cpus: 0.9, memory: 128MiB, processes: 48 } }
`);

const MARKED_COMMAND = 'sleep 4242';
let sandbox: Sandbox;
let pid: number;

beforeAll(async () => {
  sandbox = await create();
  await sandbox.files.write('kept', 'still here');
  pid = (await sandbox.commands.run(MARKED_COMMAND, { background: true, timeoutMs: 0 })).pid;
});

const pidsOf = (name: string): Promise<string> => asRoot(`pgrep -x '${name}' || true`);

test('the unit holds the server alone, which is not root', async () => {
  const inUnit = await asRoot(
    'ps -o user=,comm= -p $(paste -sd, /sys/fs/cgroup/system.slice/stockade.service/cgroup.procs)',
  );
  expect(inUnit).toMatch(/^stockade +stockade-server$/);
  expect(await asRoot('cat /proc/$(pgrep -x stockade-jailer)/cgroup')).toBe('0::/stockade-jailers');
  expect(await asRoot(`cat /proc/$(pgrep -xf '${MARKED_COMMAND}')/cgroup`)).toMatch(/^0::\/stockade\/\w+\/\w+$/);
});

// On each of these, systemd sets the controllers of the hierarchy's root to what its own units need.
const RECONFIGURE = [
  'systemctl daemon-reload',
  'systemd-run --quiet --wait --property CPUQuota=50% --property IOWeight=50 true',
  'systemctl daemon-reexec',
].join(' && ');

const KILL_JAILER = 'old=$(pgrep -x stockade-jailer) && kill -9 $old && while [ -e /proc/$old ]; do sleep 0.1; done';

const KILL_SERVER = `
  old=$(systemctl show --value --property MainPID stockade)
  kill -9 $old && while [ -e /proc/$old ]; do sleep 0.1; done`;

test.each([
  ['a reload of systemd and of the service', `${RECONFIGURE} && systemctl reload stockade`, false],
  ['kill -9 of the jailer', KILL_JAILER, false],
  ['a restart of the service', 'systemctl restart stockade', true],
  ['kill -9 of the server', KILL_SERVER, true],
])('after %s, a sandbox has its files, processes, limits and deadline', async (_, script, serverIsNew) => {
  const [server, { endAt }] = await Promise.all([pidsOf('stockade-server'), sandbox.getInfo()]);
  await asRoot(script);
  await untilReady();
  expect((await pidsOf('stockade-server')) !== server).toBe(serverIsNew);
  expect((await sandbox.getInfo()).endAt).toEqual(endAt);
  expect(await sandbox.files.read('kept')).toBe('still here');
  expect(await sandbox.commands.list()).toContainEqual(expect.objectContaining({ pid }));
  const limits = await stdoutOf(sandbox, `kill -0 ${pid} && cd /sys/fs/cgroup && cat cpu.max memory.max pids.max`);
  expect(limits.split('\n')).toEqual(['90000 100000', `${128 * 2 ** 20}`, '48']);
  const { error } = await attempt(sandbox, 'dd if=/dev/zero of=/dev/null bs=300M count=1', { timeoutMs: PATIENCE_MS });
  expect(error).toContain('memory limit of 128MiB');
});

test('a deadline holds while the service is stopped, and nothing is left after it', async () => {
  await sandbox.setTimeout(20_000);
  expect(await asRoot(`systemctl stop stockade && pgrep -cxf '${MARKED_COMMAND}'`)).toBe('1');
  await expect.poll(leftovers, PATIENTLY).toBe('');
  await asRoot('systemctl start stockade');
  await untilReady();
  expect(await Sandbox.list(sdk).nextItems()).toEqual([]);
  expect(await stdoutOf(await create(), 'echo new')).toBe('new');
});
