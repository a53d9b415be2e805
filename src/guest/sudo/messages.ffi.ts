import { closeSync } from 'node:fs';
import koffi from 'koffi';
import { O_CLOEXEC } from '../../core/libc.ffi.ts';
import { accept, bind, connect, listen, recvmsg, sendmsg, setsockopt, socket } from '../../core/sockets.ffi.ts';

/**
 * `sudo` connects to the agent, and sends one byte with its credentials and its three standard descriptors. Then come
 * frames: a `SudoRequest`, and a `Forwarded` for each signal. The agent answers with one `Outcome`.
 */
export interface SudoRequest {
  args: string[];
  env: Record<string, string>;
  cwd: string;
  umask: number;
}

export interface Forwarded {
  signal: NodeJS.Signals;
}

/** The caller prints the texts, since its descriptors could hold the agent up. */
export interface Outcome {
  code?: number;
  signal?: number;
  stdout?: string;
  stderr?: string;
}

/** As the kernel vouches for it. gVisor's SO_PEERCRED gives the asker's own ids, and must not be used. */
export interface Caller {
  pid: number;
  uid: number;
  gid: number;
  stdio: number[];
}

const [AF_UNIX, SOCK_STREAM, SOL_SOCKET, SO_PASSCRED] = [1, 1, 1, 16];
const SCM = { RIGHTS: 1, CREDENTIALS: 2 };
const MSG_CMSG_CLOEXEC = 0x4000_0000;
/** An abstract name, which is in no file system. */
const ADDRESS = Buffer.from('\x01\0\0stockade-sudo', 'latin1');
/** In words of 32 bits. */
const CONTROL_HEAD = 4;
const CONTROL_WORDS = 16;

/** Runs a call on a `msghdr` of one byte, and gives how many words of `control` it has filled. */
function withHeader(control: Int32Array, call: (header: BigUint64Array) => number): number {
  // One block of its own holds the vector, the byte and the control words, so none of them moves or is collected.
  const block = new ArrayBuffer(24 + control.byteLength);
  const at = koffi.address(block);
  new BigUint64Array(block, 0, 2).set([at + 16n, 1n]);
  new Int32Array(block, 24).set(control);
  const header = BigUint64Array.of(0n, 0n, at, 1n, at + 24n, BigInt(control.byteLength), 0n);
  const length = call(header);
  control.set(new Int32Array(block, 24));
  return length > 0 ? Number(header[5]) / 4 : 0;
}

export function callAgent({ pid, uid, gid, stdio }: Caller): number {
  const fd = socket(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0);
  connect(fd, ADDRESS, ADDRESS.length);
  const part = (type: number, three: number[]): number[] => [28, 0, SOL_SOCKET, type, ...three, 0];
  const control = Int32Array.of(...part(SCM.CREDENTIALS, [pid, uid, gid]), ...part(SCM.RIGHTS, stdio));
  withHeader(control, (header) => sendmsg(fd, header, 0));
  return fd;
}

export function listenForCallers(backlog: number): number {
  const fd = socket(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0);
  bind(fd, ADDRESS, ADDRESS.length);
  listen(fd, backlog);
  return fd;
}

export function acceptCaller(listener: number): number {
  const fd = accept(listener, null, null, O_CLOEXEC);
  setsockopt(fd, SOL_SOCKET, SO_PASSCRED, Int32Array.of(1), 4);
  return fd;
}

/** Reads the first byte. Undefined unless it came with all that it should. */
export function receiveCaller(fd: number): Caller | undefined {
  const control = new Int32Array(CONTROL_WORDS);
  const filled = withHeader(control, (header) => recvmsg(fd, header, MSG_CMSG_CLOEXEC));
  const parts = new Map<number | undefined, number[]>();
  for (let at = 0; at + CONTROL_HEAD <= filled; ) {
    const words = Math.max((control[at] as number) / 4, CONTROL_HEAD);
    parts.set(control[at + 3], [...control.subarray(at + CONTROL_HEAD, at + words)]);
    at += words + (words % 2);
  }
  const stdio = parts.get(SCM.RIGHTS) ?? [];
  const [pid, uid, gid] = parts.get(SCM.CREDENTIALS) ?? [];
  if (stdio.length === 3 && pid && uid !== undefined && gid !== undefined) return { pid, uid, gid, stdio };
  for (const each of stdio) closeSync(each);
  return undefined;
}
