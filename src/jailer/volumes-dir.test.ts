import { chmodSync, chownSync, mkdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { lockProblemOf, vetVolumesDir } from './volumes-dir.ts';

const mount = (point, type, options = 'rw') => `36 35 98:0 / ${point} rw,noatime master:1 - ${type} source ${options}`;

test.each([
  [[mount('/my\\040volumes', 'nfs4', 'rw,vers=4.2,hard,local_lock=none')], undefined],
  [[mount('/my\\040volumes', 'ceph')], undefined],
  [[mount('/my\\040volumes', 'nfs4', 'rw,local_lock=flock')], 'it is mounted with local_lock=flock'],
  [[mount('/my\\040volumes', 'nfs', 'rw,vers=3')], 'its filesystem is nfs'],
  [[mount('/my\\040volumes', 'xfs'), mount('/my\\040volumes', 'fuse.s3fs')], 'its filesystem is fuse.s3fs'],
  [[mount('/my', 'xfs')], 'its filesystem is overlay'],
])('only a filesystem whose locks bind all its machines keeps volumes: %j', (mounts, problem) => {
  expect(lockProblemOf('/my volumes', [mount('/', 'overlay'), ...mounts, ''].join('\n'))).toBe(problem);
});

function claim() {
  const parent = scratchDirectory();
  mkdirSync(`${parent}/claim`);
  return { parent, path: `${parent}/claim` };
}

test("an empty claim that anyone could write to becomes root's alone", () => {
  const { path } = claim();
  chownSync(path, 1234, 1234);
  chmodSync(path, 0o777);
  vetVolumesDir(vetVolumesDir(path));
  expect([statSync(path).uid, statSync(path).mode & 0o777]).toEqual([0, 0o700]);
});

test.each([
  ['it has other files', ({ path }) => writeFileSync(`${path}/notes`, '')],
  ['others than root can change', ({ parent }) => chownSync(parent, 1234, 0)],
  ['others than root can change', ({ parent }) => chmodSync(parent, 0o777)],
  ['others than root can change', ({ parent, path }) => symlinkSync(parent, `${path}/volumes`)],
])('a directory is refused if %s (%#)', (why, spoil) => {
  const made = claim();
  spoil(made);
  expect(() => vetVolumesDir(made.path)).toThrow(why);
});
