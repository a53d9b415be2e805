import { closeSync } from 'node:fs';
import koffi from 'koffi';
import { tolerating } from '../../core/errors.ts';
import { fcntl, libcCall, O_CLOEXEC } from '../../core/libc.ffi.ts';
import { AF, SOCK, socket } from '../../core/sockets.ffi.ts';
import { MiB } from '../../core/units.ts';
import { unixAddress } from '../listener.ffi.ts';

const connect = libcCall('connect', 'int', 'int, void*, int');
const sendmsg = libcCall('sendmsg', 'long', 'int, void*, int');
const socketpair = libcCall('socketpair', 'int', 'int, int, int, void*');
const pipe2 = libcCall('pipe2', 'int', 'void*, int');

const SOCK_NONBLOCK = 0o4000;
const MSG_NOSIGNAL = 0x4000;
const F_SETPIPE_SZ = 1031;
const [SOL_SOCKET, SCM_RIGHTS] = [1, 1];

export function socketPair(): [number, number] {
  const ends = new Int32Array(2);
  socketpair(AF.UNIX, SOCK.STREAM | O_CLOEXEC, 0, ends);
  return [...ends] as [number, number];
}

export function widePipe(): { read: number; write: number } {
  const ends = new Int32Array(2);
  pipe2(ends, O_CLOEXEC);
  const [read, write] = [...ends] as [number, number];
  tolerating(['EPERM', 'ENOMEM'], () => fcntl(write, F_SETPIPE_SZ, MiB));
  return { read, write };
}

/** Connects, and sends a short message with copies of `files`. It never waits for the other side. */
export function sendTo(path: string, text: string, files: number[]): number {
  const fd = socket(AF.UNIX, SOCK.STREAM | SOCK_NONBLOCK | O_CLOEXEC, 0);
  try {
    const address = unixAddress(path);
    connect(fd, address, address.length);
    // One buffer holds all that the header points to, so none of it can be collected during the call.
    const [VECTOR, RIGHTS, TEXT] = [56, 72, 128];
    const memory = Buffer.alloc(TEXT + Buffer.byteLength(text));
    const at = (offset: number): bigint => koffi.address(memory) + BigInt(offset);
    const rightsBytes = BigInt(files.length > 0 ? 16 + 4 * files.length : 0);
    const textBytes = BigInt(memory.write(text, TEXT));
    const words = [0n, 0n, at(VECTOR), 1n, at(RIGHTS), rightsBytes, 0n, at(TEXT), textBytes, rightsBytes];
    new BigUint64Array(memory.buffer, 0, words.length).set(words);
    new Int32Array(memory.buffer, RIGHTS + 8, 2 + files.length).set([SOL_SOCKET, SCM_RIGHTS, ...files]);
    sendmsg(fd, memory, MSG_NOSIGNAL);
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}
