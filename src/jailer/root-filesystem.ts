import { closeSync, mkdirSync, openSync, realpathSync } from 'node:fs';
import { StockadeError } from '../core/errors.ts';
import { GUEST_USER, hostPaths } from '../core/host-paths.ts';
import { attachLoop, bindIdMapped, MS, makeReadOnly, mount, mountOffThread } from './mounts.ffi.ts';
import { actingAs } from './process.ffi.ts';
import type { SlotShape } from './requests.ts';

const WRITABLE_UNDER_READ_ONLY = [GUEST_USER.home, '/tmp', '/var/tmp'];

export interface RootRequest {
  /** An empty directory that the caller unmounts, with all under it, once the container holds its own copy. */
  stage: string;
  diskFile: number;
  shape: SlotShape;
  idBase: number;
  userNamespace: number;
}

/** `discard` gives the space of deleted files back to the host. */
const DISK_OPTIONS = 'discard,noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro';

/** A blank disk has nothing to protect yet, so the flush that mounting would wait for is left to `makeDurable`. */
async function mountDisk(diskFile: number, target: string): Promise<void> {
  const { device, fd } = await attachLoop(diskFile);
  try {
    await mountOffThread(device, target, 'ext4', MS.NODEV, `${DISK_OPTIONS},nobarrier`);
  } finally {
    closeSync(fd);
  }
}

/** Lets the guest's `fsync` reach the host's disk. It waits on that disk, so run it beside the container's start. */
export function makeDurable(stage: string): Promise<void> {
  return mountOffThread(null, `${stage}/disk`, null, MS.NODEV | MS.REMOUNT, `${DISK_OPTIONS},barrier`);
}

/** Mounts the image under a private disk at `stage/rootfs`. Gives a descriptor on the disk's own filesystem. */
export async function mountRoot({ stage, diskFile, shape, idBase, userNamespace }: RootRequest): Promise<number> {
  for (const name of ['disk', 'layer', 'image', 'rootfs']) mkdirSync(`${stage}/${name}`);
  await mountDisk(diskFile, `${stage}/disk`);
  // Both layers are id-mapped, so the disk holds the guest's ids and can later serve in another range.
  bindIdMapped(`${stage}/disk`, `${stage}/layer`, userNamespace);
  bindIdMapped(`${hostPaths.images}/${shape.image}/rootfs`, `${stage}/image`, userNamespace);
  const rootfs = `${stage}/rootfs`;
  const layers = `lowerdir=${stage}/image,upperdir=${stage}/layer/upper,workdir=${stage}/layer/work`;
  // An overlay writes as whoever mounted it. Plain root has no id in the range, and would get a read-only mount.
  actingAs(idBase, () => mount('overlay', rootfs, 'overlay', MS.NODEV | (shape.sudo ? 0 : MS.NOSUID), layers));
  if (shape.readOnlyRoot) {
    for (const path of WRITABLE_UNDER_READ_ONLY) {
      if (realpathSync(rootfs + path) !== rootfs + path) {
        throw new StockadeError('invalid_argument', `${path} is a link in this image, and must be a directory`);
      }
      mount(rootfs + path, rootfs + path, null, MS.BIND, null);
    }
    makeReadOnly(rootfs);
  }
  return openSync(`${stage}/disk`, 'r');
}
