import { chmodSync, chownSync, closeSync } from 'node:fs';
import { libcCall, O_CLOEXEC } from '../core/libc.ffi.ts';

const socket = libcCall('socket', 'int', 'int, int, int');
const bind = libcCall('bind', 'int', 'int, void*, int');
const listen = libcCall('listen', 'int', 'int, int');

const AF_UNIX = 1;
const SOCK_STREAM = 1;

/** A listening Unix socket that only `uid` can connect to, as a bare descriptor: this process never accepts on it. */
export function listenFor(uid: number, path: string): number {
  const fd = socket(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0);
  try {
    const address = Buffer.alloc(110);
    address.writeUInt16LE(AF_UNIX);
    address.write(path, 2, 107);
    bind(fd, address, address.length);
    chmodSync(path, 0o600);
    chownSync(path, uid, 0);
    listen(fd, 4);
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}
