import { chmodSync, chownSync, closeSync } from 'node:fs';
import { O_CLOEXEC } from '../core/libc.ffi.ts';
import { AF, bind, listen, SOCK, socket } from '../core/sockets.ffi.ts';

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
