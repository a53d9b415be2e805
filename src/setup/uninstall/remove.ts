import { existsSync, mkdirSync, readdirSync, realpathSync, rmdirSync, rmSync, statSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';
import { hostPaths } from '../../core/host-paths.ts';
import { findCgroupLayout, TOP_GROUP } from '../../jailer/cgroup-layout.ts';
import { Cgroups } from '../../jailer/cgroups.ts';
import { IdRanges } from '../../jailer/id-ranges.ts';
import { hostCommand } from '../host-command.ts';
import { SERVER_ACCOUNT } from '../server-account.ts';
import { inTurn } from '../turns.ts';
import { endInstance, endStragglers } from './processes.ts';
import { type Instance, type Removal, survey, UNIT, type UninstallTask } from './survey.ts';

export interface Removed extends Removal {
  /** Emptied, but somebody's own to remove. */
  mountPoints: string[];
}

/** Its mounts are in the namespaces of its processes, and its loop devices free themselves, so both go with those. */
async function removeInstance(instance: Instance): Promise<void> {
  await endInstance(instance);
  const cgroups = new Cgroups(findCgroupLayout(), instance.id);
  await Promise.all([...new Set(cgroups.slots())].map((slot) => cgroups.remove(slot)));
  await cgroups.removeInstance();
  const ranges = new IdRanges(instance.id);
  for (const slot of ranges.slots()) ranges.release(slot);
}

/** Says whether it has gone. A directory may be a mount point, or a link to another disk. */
async function removePath(path: string): Promise<boolean> {
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory()) {
    const dir = realpathSync(path);
    const entries = readdirSync(dir).filter((name) => name !== 'lost+found');
    await hostCommand(['rm', '-rf', '--one-file-system', '--', ...entries.map((name) => `${dir}/${name}`)], {
      hint: `Unmount what is under ${path}, and uninstall again.`,
    });
    if (!tolerating(['EBUSY', 'ENOTEMPTY'], () => rmdirSync(dir) ?? true)) return false;
  }
  rmSync(path, { force: true });
  return true;
}

async function remove(removal: Removal): Promise<Removed> {
  const hasSystemd = removal.hasService && existsSync('/run/systemd/system');
  if (hasSystemd) await hostCommand(['systemctl', 'disable', '--now', UNIT]);
  for (const instance of removal.instances) await removeInstance(instance);
  if (removal.spared.length === 0) {
    await endStragglers();
    // What is still in them belongs to an installation in another namespace.
    for (const root of findCgroupLayout().all) {
      for (const group of [TOP_GROUP, `${TOP_GROUP}-jailers`])
        tolerating(['ENOENT', 'EBUSY'], () => rmdirSync(root + group));
    }
  }
  if (removal.hasAccount) await hostCommand(['userdel', SERVER_ACCOUNT]);
  const mountPoints: string[] = [];
  for (const path of removal.paths) if (!(await removePath(path))) mountPoints.push(path);
  if (hasSystemd) await hostCommand(['systemctl', 'daemon-reload']);
  return { ...removal, mountPoints };
}

/** As root. It looks again under the set-up lock, so a server that was started while the user was asked is spared too. */
export function uninstall(task: UninstallTask): Promise<Removed> {
  mkdirSync(hostPaths.run, { recursive: true });
  return inTurn(hostPaths.setupLock, () => remove(survey(task)));
}
