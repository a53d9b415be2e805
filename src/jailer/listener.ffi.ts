import { chmodSync, chownSync, closeSync } from 'node:fs';
import { libcCall, O_CLOEXEC } from '../core/libc.ffi.ts';

export const socket = libcCall('socket', 'int', 'int, int, int');
export const bind = libcCall('bind', 'int', 'int, void*, int');
export const listen = libcCall('listen', 'int', 'int, int');

export const AF = { UNIX: 1, INET: 2, INET6: 10, NETLINK: 16 };
export const SOCK = { STREAM: 1, DGRAM: 2, TYPE_MASK: 0xf };

export function unixAddress(path: string): Buffer {
  const address = Buffer.alloc(110);
  address.writeUInt16LE(AF.UNIX);
  address.write(path, 2, 107);
  return address;
}

/** A listening Unix socket that only `uid` can connect to, as a bare descriptor: this process never accepts on it. */
export function listenFor(uid: number, path: string): number {
  const fd = socket(AF.UNIX, SOCK.STREAM | O_CLOEXEC, 0);
  try {
    const address = unixAddress(path);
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
