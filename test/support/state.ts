import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { findCgroupLayout, groupOf } from '../../src/jailer/cgroup-layout.ts';
import { CgroupMeter } from '../../src/jailer/cgroup-meter.ts';
import { Cgroups } from '../../src/jailer/cgroups.ts';
import { slotOf, statusField } from './fixtures.ts';
import { until } from './server.ts';

export const meter = new CgroupMeter(findCgroupLayout());

export const groupOfSandbox = async (server, sandbox) => groupOf(server.instance, await slotOf(sandbox));

export function isFrozen(group) {
  const path = findCgroupLayout().version === 2 ? `${group}/cgroup.freeze` : `/freezer${group}/freezer.self_freezing`;
  return readFileSync(`/sys/fs/cgroup${path}`, 'utf8') === '1\n';
}

/** Undefined once it has ended. */
export const stateOf = async (server, { sandboxId }) => (await server.api('GET', `/sandboxes/${sandboxId}`)).body.state;

/** How many files of each kind root keeps for a server. */
export function stored({ storeDir }) {
  const counts = ['layers', 'disks', 'volumes', 'drafts'].map((kind) => [
    kind,
    readdirSync(`${storeDir}/${kind}`).length,
  ]);
  return Object.fromEntries(counts.filter(([, count]) => count > 0));
}

/** As near to a reboot as a test can come: every process dies at once, and all that was under /run is gone. */
export async function powerCycle(server) {
  const jailer = server.jailerPid;
  for (const pid of [Number(statusField(jailer, 'PPid')), jailer]) process.kill(pid, 'SIGKILL');
  await server.signal('SIGKILL');
  const cgroups = new Cgroups(findCgroupLayout(), server.instance);
  for (const slot of new Set(cgroups.slots())) await cgroups.remove(slot);
  const isGone = () => {
    try {
      return readFileSync(`/proc/${jailer}/cmdline`).length === 0;
    } catch {
      return true;
    }
  };
  await until(isGone, 'the jailer to end');
  rmSync(server.runDir, { recursive: true });
  await server.start();
}
