import { fchmodSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { draftName } from '../core/draft-name.ts';
import { libcCall } from '../core/libc.ffi.ts';
import { closing } from './descriptors.ffi.ts';

const mount = libcCall('mount', 'int', 'str, str, str, unsigned long, void*');
const MS_BIND = 4096;

export const bindMount = (source: string, target: string): void => void mount(source, target, null, MS_BIND, null);

/** From the kernel, since Node's own generators give the same in every copy. */
function newUuid(): string {
  const bytes = Buffer.alloc(16);
  closing(openSync('/dev/urandom', 'r'), (fd) => readSync(fd, bytes));
  return bytes.toString('hex').replace(/(.{8})(.{4}).(.{3}).(.{3})/, '$1-$2-4$3-8$4-');
}

/** A kernel never changes its boot id, so a file of ours is laid over it. That takes CAP_SYS_ADMIN, once. */
export class BootId {
  #fd: number | undefined;

  renew(): void {
    this.#fd ??= cover();
    writeSync(this.#fd, `${newUuid()}\n`, 0);
  }
}

function cover(): number {
  const path = `/dev/shm/${draftName()}`;
  const fd = openSync(path, 'wx');
  fchmodSync(fd, 0o444);
  try {
    bindMount(path, '/proc/sys/kernel/random/boot_id');
  } finally {
    unlinkSync(path);
  }
  return fd;
}
