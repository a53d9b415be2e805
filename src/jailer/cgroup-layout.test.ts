import { expect, test } from 'vitest';
import { findCgroupLayout } from './cgroup-layout.ts';

const BASE = '/sys/fs/cgroup';
const UNIFIED = [`cgroup2 ${BASE} cgroup2 rw,nosuid,nsdelegate 0 0`];
const legacy = (...hierarchies) => [
  `tmpfs ${BASE} tmpfs ro,mode=755 0 0`,
  ...hierarchies.map((names) => `cgroup ${BASE}/${names} cgroup rw,nosuid,${names} 0 0`),
];

function layoutOf(mounts, controllers) {
  const files = { '/proc/self/mounts': `${mounts.join('\n')}\n`, [`${BASE}/cgroup.controllers`]: controllers };
  return findCgroupLayout((path) => files[path]);
}

test('under v2 every controller is in one hierarchy', () => {
  expect(layoutOf(UNIFIED, 'cpuset cpu io memory pids\n')).toEqual({
    version: 2,
    roots: { cpu: BASE, cpuacct: BASE, memory: BASE, pids: BASE },
    all: [BASE],
  });
});

test.each([
  [['cpuset', 'cpu,cpuacct', 'memory', 'pids'], 'cpu,cpuacct', 'cpu,cpuacct'],
  [['cpuset', 'cpuacct', 'cpu', 'memory', 'pids'], 'cpu', 'cpuacct'],
])('under v1 each controller is found among %j', (hierarchies, cpu, cpuacct) => {
  expect(layoutOf(legacy(...hierarchies))).toEqual({
    version: 1,
    roots: { cpu: `${BASE}/${cpu}`, cpuacct: `${BASE}/${cpuacct}`, memory: `${BASE}/memory`, pids: `${BASE}/pids` },
    all: hierarchies.map((names) => `${BASE}/${names}`),
  });
});

test("a hybrid host is v1, and a container's own mounts do not count", () => {
  const hybrid = [...legacy('cpu,cpuacct', 'memory', 'pids'), `cgroup2 ${BASE}/unified cgroup2 rw 0 0`];
  const layout = layoutOf(['cgroup /srv/box/memory cgroup rw,memory 0 0', ...hybrid]);
  expect(layout).toMatchObject({ version: 1, roots: { memory: `${BASE}/memory` } });
  expect(layout.all).toContain(`${BASE}/unified`);
});

test.each([
  ['memory', UNIFIED, 'cpu io pids\n'],
  ['cpu', UNIFIED, 'cpuset memory pids\n'],
  ['pids', legacy('cpu,cpuacct', 'memory'), undefined],
  ['cpu', [], undefined],
])('a host with no %s controller is refused', (controller, mounts, controllers) => {
  expect(() => layoutOf(mounts, controllers)).toThrow(`The ${controller} cgroup controller is not available`);
});
