import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { findCgroupLayout } from '../../src/jailer/cgroup-layout.ts';
import { guestPids, ofEachProcess } from './fixtures.ts';

const list = (dir) => (existsSync(dir) ? readdirSync(dir, { withFileTypes: true }) : []);

function quietly(read) {
  try {
    return read();
  } catch {
    return '';
  }
}

/** All that the host holds for a server's sandboxes, by kind. */
export function leftovers(server) {
  const { instance, runDir } = server;
  const ranges = '/run/stockade/id-ranges';
  const found = {
    processes: guestPids(server),
    mounts: ofEachProcess('mountinfo')
      .filter(({ text }) => text.includes(`${runDir}/slots`))
      .map(({ pid }) => pid),
    cgroups: findCgroupLayout().all.flatMap((root) =>
      list(`${root}/stockade/${instance}`).filter((entry) => entry.isDirectory()),
    ),
    loopDevices: list('/sys/block').filter(({ name }) =>
      quietly(() => readFileSync(`/sys/block/${name}/loop/backing_file`, 'utf8')).includes(instance),
    ),
    files: [`${runDir}/slots`, `${runDir}/runc`, `/var/lib/stockade/disks/${instance}`].flatMap(list),
    idRanges: list(ranges).filter(({ name }) => quietly(() => readlinkSync(`${ranges}/${name}`)).startsWith(instance)),
  };
  return Object.fromEntries(
    Object.entries(found)
      .filter(([, items]) => items.length > 0)
      .map(([kind, items]) => [kind, items.length]),
  );
}
