import * as fs from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { hostCommand } from './host-command.ts';

/** Shell commands for a work directory, between which its `merged` is the tree `$lower` with changes kept in `upper`. */
export const OPEN_OVERLAY = `mkdir upper overlay merged
mount -t overlay -o "lowerdir=$lower,upperdir=upper,workdir=overlay,index=off,metacopy=off,redirect_dir=nofollow" overlay merged`;
export const LIST_OVERLAY = `cd merged
find . ! -type d -printf '/%P\\0' >../files
find . -type d -print0 | tar --create --format=posix --numeric-owner --no-recursion --null --files-from=- >../directories`;

const COPY_LISTED = `tar --create --format=posix --numeric-owner --xattrs --directory="$1" --null --files-from="$0" |
tar --extract --numeric-owner --xattrs --xattrs-include='*' --directory="$2"`;

/**
 * Makes `into` a plain tree of what the overlay showed. Each file is a hard link, so it takes no room, and neither tree
 * needs the other. A `lower` on another filesystem, as in a container image, is copied. Nothing may
 * write to it afterwards.
 */
export async function mergeOverlay(work: string, lower: string, into: string): Promise<void> {
  const makeDirectories = (): Promise<string> =>
    hostCommand(['tar', '--extract', '--numeric-owner', `--file=${work}/directories`, `--directory=${into}`]);
  fs.mkdirSync(into);
  await makeDirectories();
  const apart: string[] = [];
  for (const path of fs.readFileSync(`${work}/files`, 'latin1').split('\0').slice(0, -1)) {
    const under = (root: string): Buffer => Buffer.concat([Buffer.from(root), Buffer.from(path, 'latin1')]);
    const changed = under(`${work}/upper`);
    const from = fs.lstatSync(changed, { throwIfNoEntry: false }) ? changed : under(lower);
    if (!tolerating(['EXDEV'], () => fs.linkSync(from, under(into)) ?? true)) apart.push(`.${path}\0`);
  }
  if (apart.length > 0) {
    fs.writeFileSync(`${work}/apart`, apart.join(''), 'latin1');
    await hostCommand(['bash', '-o', 'pipefail', '-c', COPY_LISTED, `${work}/apart`, lower, into], { name: 'tar' });
  }
  // Again, for their times: fontconfig trusts its cache only while those are the same to the nanosecond.
  await makeDirectories();
}
