import { close, closeSync, fstatSync, openSync, readdirSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { promisify } from 'node:util';
import { errnoOf, tolerating } from '../core/errors.ts';
import { ioctl } from '../core/libc.ffi.ts';
import { ioctlOffThread } from './disk-files.ffi.ts';

const LOOP = { GET_STATUS64: 0x4c05, CONFIGURE: 0x4c0a, CTL_GET_FREE: 0x4c82 };
const LO_FLAGS = { AUTOCLEAR: 4, DIRECT_IO: 16 };
/** `lo_file_name` in `loop_info64`, which the kernel only keeps. */
const LABEL = { at: 56, bytes: 64 };

/** While `fd` is open, the device stays what it is. */
export interface Loop {
  device: string;
  fd: number;
}

/** Puts a file behind a free loop device, which frees itself once it is both closed and unmounted. */
export async function attachLoop(file: number, label = ''): Promise<Loop> {
  const config = Buffer.alloc(304);
  config.writeUInt32LE(file, 0);
  // Direct I/O keeps the host from caching each block a second time.
  config.writeUInt32LE(LO_FLAGS.AUTOCLEAR | LO_FLAGS.DIRECT_IO, 60);
  config.write(label, 8 + LABEL.at, LABEL.bytes - 1);
  const control = openSync('/dev/loop-control', 'r+');
  try {
    for (let attempt = 1; ; attempt++) {
      const device = `/dev/loop${ioctl(control, LOOP.CTL_GET_FREE, null)}`;
      let fd: number | undefined;
      try {
        fd = openSync(device, 'r+');
        await ioctlOffThread(fd, LOOP.CONFIGURE, config);
        return { device, fd };
      } catch (error) {
        if (fd !== undefined) closeSync(fd);
        // Another process took the device first, or its last user is still letting go.
        if (attempt === 1000 || !['EBUSY', 'ENXIO'].includes(errnoOf(error) ?? '')) throw error;
      }
    }
  } finally {
    closeSync(control);
  }
}

/** The label must end in its file's name. A device's status comes from the file's server, so it is asked off the thread. */
export async function findLabelledLoop(label: string): Promise<Loop | undefined> {
  for (const name of readdirSync('/sys/block').filter((each) => each.startsWith('loop'))) {
    const path = `/sys/block/${name}/loop/backing_file`;
    const file = tolerating(['ENOENT', 'ENODEV'], () => readFileSync(path, 'utf8').trim());
    if (!file || basename(file) !== basename(label)) continue;
    const device = `/dev/${name}`;
    const fd = tolerating(['ENXIO', 'ENOENT'], () => openSync(device, 'r'));
    if (fd === undefined) continue;
    const status = Buffer.alloc(256);
    await ioctlOffThread(fd, LOOP.GET_STATUS64, status).catch(() => {});
    if (status.toString('utf8', LABEL.at, LABEL.at + LABEL.bytes).startsWith(`${label}\0`)) return { device, fd };
    await promisify(close)(fd);
  }
  return undefined;
}

/** The loop device that has this file behind it. `likely` is tried first. */
export function findLoop(file: number, likely: string | undefined): Loop | undefined {
  const { dev, ino } = fstatSync(file, { bigint: true });
  const probe = (device: string): Loop | undefined => {
    const fd = tolerating(['ENXIO', 'ENOENT'], () => openSync(device, 'r'));
    if (fd === undefined) return undefined;
    const status = new BigUint64Array(32);
    tolerating(['ENXIO'], () => ioctl(fd, LOOP.GET_STATUS64, status));
    return status[0] === dev && status[1] === ino ? { device, fd } : void closeSync(fd);
  };
  const known = likely && probe(likely);
  if (known) return known;
  for (const name of readdirSync('/sys/block')) {
    const found = name.startsWith('loop') && probe(`/dev/${name}`);
    if (found) return found;
  }
  return undefined;
}
