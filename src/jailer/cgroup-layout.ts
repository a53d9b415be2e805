import { readFileSync } from 'node:fs';
import { StockadeError } from '../core/errors.ts';

export type Controller = 'cpu' | 'cpuacct' | 'memory' | 'pids';

export interface CgroupLayout {
  version: 1 | 2;
  /** Where each controller's hierarchy is mounted. Under v2 they are all one. */
  roots: Record<Controller, string>;
  /** Every hierarchy, since runc puts a container in each. */
  all: string[];
}

const BASE = '/sys/fs/cgroup';

export function findCgroupLayout(read = (path: string): string => readFileSync(path, 'utf8')): CgroupLayout {
  const mounts = read('/proc/self/mounts')
    .split('\n')
    .map((line) => line.split(' '))
    .map(([, path = '', type = '', options = '']) => ({ path, type, options: options.split(',') }))
    .filter(({ path, type }) => path.startsWith(BASE) && type.startsWith('cgroup'));
  const unified = mounts.some(({ path, type }) => path === BASE && type === 'cgroup2');
  const offered = unified ? read(`${BASE}/cgroup.controllers`).split(/\s+/) : [];
  const rootOf = (controller: Controller): string => {
    if (offered.includes(controller === 'cpuacct' ? 'cpu' : controller)) return BASE;
    const mount = mounts.find(({ type, options }) => type === 'cgroup' && options.includes(controller));
    if (mount) return mount.path;
    throw new StockadeError('unsupported', `The ${controller} cgroup controller is not available`);
  };
  return {
    version: unified ? 2 : 1,
    roots: { cpu: rootOf('cpu'), cpuacct: rootOf('cpuacct'), memory: rootOf('memory'), pids: rootOf('pids') },
    all: unified ? [BASE] : [...new Set(mounts.map(({ path }) => path))],
  };
}

/** All sandboxes live under this group, at the top of the hierarchy and so outside the unit of any server. */
export const TOP_GROUP = '/stockade';

export function groupOf(instance: string, slot?: string): string {
  return slot ? `${TOP_GROUP}/${instance}/${slot}` : `${TOP_GROUP}/${instance}`;
}
