import { Sandbox, Volume } from 'e2b';
import { expect, test } from 'vitest';
import { asRoot, PATIENTLY } from './guest.ts';
import { create, sdk, stdoutOf, useService } from './service.ts';

useService('pools: []');

test('a paused sandbox is frozen by the kernel, gives back its cache, and goes on', async () => {
  const sandbox = await create();
  await stdoutOf(sandbox, 'head -c 30M /dev/zero >big; setsid sleep 4343 >/dev/null 2>&1 &');
  const group = `/sys/fs/cgroup${await asRoot("cut -d: -f3 /proc/$(pgrep -xf 'sleep 4343')/cgroup")}`;
  const cached = async () => Number(await asRoot(`sed -n 's/^file //p' ${group}/memory.stat`));
  expect(await cached()).toBeGreaterThan(25e6);
  await sandbox.pause();
  await expect.poll(() => asRoot(`cat ${group}/cgroup.events`), PATIENTLY).toContain('frozen 1');
  await expect.poll(cached, PATIENTLY).toBeLessThan(10e6);
  await sandbox.connect();
  expect(await stdoutOf(sandbox, 'pgrep -c sleep')).toBe('1');
  await sandbox.pause({ keepMemory: false });
  await sandbox.connect();
  expect(await stdoutOf(sandbox, 'wc -c <big')).toBe(String(30 * 2 ** 20));
});

test('a copy has the owners, capabilities and deletions of its source, and shares its volume', async () => {
  const volume = await Volume.create('shared', sdk);
  const source = await create('default', { volumeMounts: { '/data': 'shared' } });
  const capability = "bytes.fromhex('0100000200040000' + '00' * 12)";
  await stdoutOf(
    source,
    `echo a >f; sudo sh -c "chown 7:8 f; chmod 4711 f; rm -r /usr/bin/jq /etc/apt; mkdir /etc/apt"
     sudo python -c "import os; os.setxattr('f', 'security.capability', ${capability})"`,
  );
  const { snapshotId } = await source.createSnapshot();
  const copy = await create('default', { template: snapshotId });
  const look = `stat -c '%u:%g %a' f; ls -A /etc/apt; command -v jq; python -c "import os; print(os.getxattr('f', 'security.capability') == ${capability})"`;
  expect(await stdoutOf(copy, `echo both >/data/note; ${look}`)).toBe('7:8 4711\nTrue');
  expect(await stdoutOf(source, 'cat /data/note')).toBe('both');
  for (const sandbox of [source, copy]) await sandbox.kill();
  expect([await Sandbox.deleteSnapshot(snapshotId, sdk), await Volume.destroy(volume.volumeId, sdk)]).toEqual([
    true,
    true,
  ]);
});
