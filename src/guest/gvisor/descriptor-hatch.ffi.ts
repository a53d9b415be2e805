import { closeSync } from 'node:fs';
import koffi from 'koffi';
import { O_CLOEXEC } from '../../core/libc.ffi.ts';
import { layOutMessage, MESSAGE } from '../../core/passed-descriptors.ts';
import { accept, bind, listen, recvmsg, sendmsg, socket } from '../../core/sockets.ffi.ts';
import type { Tracee } from './tracee.ffi.ts';

const [AF_UNIX, SOCK_STREAM, SOCK_NONBLOCK] = [1, 1, 0o4000];
const UNIX_SOCKET = [AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | O_CLOEXEC, 0];
const MSG = { DONTWAIT: 0x40, CMSG_CLOEXEC: 0x4000_0000 };
const [F_GETFD, PAGE_BYTES, READ_WRITE, PRIVATE_ANONYMOUS] = [1, 4096, 3, 0x22];

function message(fd: number, base?: bigint): Buffer {
  const memory = Buffer.alloc(MESSAGE.data + 1);
  return layOutMessage(memory, base ?? koffi.address(memory), [fd]);
}

/** Passes open files, with their offsets and modes, between the agent and a stopped process. */
export class Hatch {
  readonly #tracee: Tracee;
  readonly #page: bigint;
  readonly #theirs: bigint;
  readonly #ours: number;

  /** Whatever it opens, it gives `later` the means to close. */
  constructor(tracee: Tracee, later: (step: () => unknown) => void) {
    this.#tracee = tracee;
    this.#page = tracee.call('mmap', 0, PAGE_BYTES, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0);
    later(() => tracee.call('munmap', this.#page, PAGE_BYTES));
    this.#theirs = tracee.call('socket', ...UNIX_SOCKET);
    later(() => tracee.call('close', this.#theirs));
    const listener = socket(...UNIX_SOCKET);
    try {
      const address = Buffer.from(`\x01\0\0stockade-${process.hrtime.bigint()}`, 'latin1');
      bind(listener, address, address.length);
      listen(listener, 1);
      tracee.write(this.#page, address);
      tracee.call('connect', this.#theirs, this.#page, address.length);
      this.#ours = accept(listener, null, null, O_CLOEXEC);
      later(() => closeSync(this.#ours));
    } finally {
      closeSync(listener);
    }
  }

  /** Gives the agent a descriptor for the very same open file. */
  borrow(theirs: number): number {
    this.#tracee.write(this.#page, message(theirs, this.#page));
    this.#tracee.call('sendmsg', this.#theirs, this.#page, 0);
    const received = message(-1);
    recvmsg(this.#ours, received, MSG.DONTWAIT | MSG.CMSG_CLOEXEC);
    return received.readInt32LE(MESSAGE.firstFd);
  }

  /** Puts one of the agent's open files in the place of a descriptor, or of the working directory. */
  replace(place: number | 'cwd', ours: number): void {
    const tracee = this.#tracee;
    sendmsg(this.#ours, message(ours), MSG.DONTWAIT);
    tracee.write(this.#page, message(-1, this.#page));
    tracee.call('recvmsg', this.#theirs, this.#page, 0);
    const arrived = tracee.read(this.#page, MESSAGE.data).readInt32LE(MESSAGE.firstFd);
    try {
      if (place === 'cwd') tracee.call('fchdir', arrived);
      else tracee.call('dup3', arrived, place, tracee.call('fcntl', place, F_GETFD) ? O_CLOEXEC : 0);
    } finally {
      tracee.call('close', arrived);
    }
  }
}
