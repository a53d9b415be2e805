import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { errnoOf, StockadeError } from '../core/errors.ts';

/** On these a lock binds every machine that has the files, and a machine that has lost its lock can no longer write. */
const LOCKING = ['nfs4', 'ceph', 'ext4', 'xfs', 'btrfs', 'zfs'];
const LOCAL_LOCKS = /^(nolock|local_lock=(flock|all))$/;
const OURS = ['volumes', 'drafts', 'lost+found'];
const [STICKY, OTHERS_WRITE] = [0o1000, 0o022];

/** Why a lock on a file under `path` would not keep other machines out, if it would not. */
export function lockProblemOf(path: string, mountinfo: string): string | undefined {
  const mounts = mountinfo.split('\n').map((line) => {
    const [mount = '', filesystem = ''] = line.split(' - ');
    const [type = '', , options = ''] = filesystem.split(' ');
    const point = mount.split(' ')[4]?.replace(/\\([0-7]{3})/g, (_, code) => String.fromCharCode(parseInt(code, 8)));
    return { point, type, options: options.split(',') };
  });
  // A later mount hides all that was at its place or below it.
  const found = mounts.findLast(
    ({ point }) => point !== undefined && point !== '/' && `${path}/`.startsWith(`${point}/`),
  );
  const { type = 'unknown', options = [] } = found ?? mounts.findLast(({ point }) => point === '/') ?? {};
  if (!LOCKING.includes(type)) return `its filesystem is ${type}`;
  const option = options.find((each) => LOCAL_LOCKS.test(each));
  return option && `it is mounted with ${option}`;
}

/** For the root step. Root mounts the files in it, so it makes sure that nobody else can put one there. Gives the real path. */
export function vetVolumesDir(given: string): string {
  const refusal = (why: string, hint: string): StockadeError =>
    new StockadeError('denied', `${given} cannot keep volumes: ${why}`, { hint });
  try {
    const path = fs.realpathSync(given);
    const problem = lockProblemOf(path, fs.readFileSync('/proc/self/mountinfo', 'utf8'));
    if (problem)
      throw refusal(
        `${problem}, so two workers might mount one volume`,
        "Use NFS 4 with the server's locks, or CephFS.",
      );
    for (let above = dirname(path); above !== '/'; above = dirname(above)) {
      const { uid, mode } = fs.statSync(above);
      if (uid !== 0 || (mode & OTHERS_WRITE && !(mode & STICKY)))
        throw refusal(`others than root can change ${above}`, 'Mount it elsewhere, such as at /volumes.');
    }
    const stranger = fs.readdirSync(path).find((name) => !OURS.includes(name) && !name.startsWith('.'));
    if (stranger) throw refusal(`it has other files, such as "${stranger}"`, 'Give it an empty directory.');
    fs.chownSync(path, 0, 0);
    fs.chmodSync(path, 0o700);
    for (const directory of ['volumes', 'drafts'].map((name) => `${path}/${name}`)) {
      fs.mkdirSync(directory, { recursive: true, mode: 0o700 });
      const stats = fs.lstatSync(directory);
      if (!stats.isDirectory() || stats.uid !== 0 || stats.mode & OTHERS_WRITE)
        throw refusal(`others than root can change ${directory}`, 'Give it an empty directory.');
    }
    return path;
  } catch (error) {
    if (error instanceof StockadeError) throw error;
    const hint = 'It must be a directory that root can own. Export NFS with no_root_squash.';
    throw refusal(`root cannot take it over (${errnoOf(error)})`, hint);
  }
}
