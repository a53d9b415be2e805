import { readlinkSync } from 'node:fs';
import koffi from 'koffi';
import { tolerating } from '../../core/errors.ts';
import { libcCall, O_CLOEXEC } from '../../core/libc.ffi.ts';
import { closing } from '../descriptors.ffi.ts';

const epollCreate = libcCall('epoll_create1', 'int', 'int');
const epollControl = libcCall('epoll_ctl', 'int', 'int, int, int, void*');
const dup3 = libcCall('dup3', 'int', 'int, int, int');

const EPOLL_CTL_ADD = 1;
const EPOLLET = 2 ** 31;
/** Offsets in `uv_loop_t` and `uv__io_t`, which are part of libuv 1's ABI. */
const LOOP = { poll: 64, watchers: 104, count: 112, used: 116 };
const WATCHER = { events: 44, fd: 48 };
const POINTER_BYTES = 8;

function eventFor(fd: number, events: number): Uint32Array {
  // Some releases of libuv never read their eventfd, and the others read all of it, so its edges serve both.
  const mask = readlinkSync(`/proc/self/fd/${fd}`) === 'anon_inode:[eventfd]' ? events | EPOLLET : events;
  return process.arch === 'x64' ? Uint32Array.of(mask, fd, 0) : Uint32Array.of(mask, 0, fd, 0);
}

/** The events that the loop has asked for, by descriptor. Undefined unless all that is read fits the layout above. */
export function watchedBy(loop: unknown, poll: number): Map<number, number> | undefined {
  const field = (pointer: unknown, offset: number): number => koffi.decode(pointer, offset, 'uint32');
  const count = field(loop, LOOP.count);
  // libuv makes its table a power of two long, and keeps the last two entries for itself.
  if (field(loop, LOOP.poll) !== poll || !Number.isInteger(Math.log2(count + 2))) return undefined;
  const watchers = koffi.decode(loop, LOOP.watchers, 'void*');
  const watched = new Map<number, number>();
  for (let fd = 0; fd < count; fd++) {
    const watcher = koffi.decode(watchers, fd * POINTER_BYTES, 'void*');
    if (!watcher) continue;
    if (field(watcher, WATCHER.fd) !== fd) return undefined;
    watched.set(fd, field(watcher, WATCHER.events));
  }
  return watched.size === field(loop, LOOP.used) ? watched : undefined;
}

/**
 * A restore can bring back what had been deleted from an epoll set. The closed socket then reports a hang-up for ever,
 * which ends each connection that gets its number. Nothing can delete it again, so the event loop is given a new set.
 * With a libuv that is laid out otherwise it keeps the old one, which is seldom wrong.
 */
export function renewEventPoll(): void {
  const node = koffi.load(null);
  const loop = node.func('void* uv_default_loop()')();
  const old: number = node.func('int uv_backend_fd(void*)')(loop);
  const watched = process.versions.uv.startsWith('1.') ? watchedBy(loop, old) : undefined;
  if (!watched) return;
  closing(epollCreate(O_CLOEXEC), (poll) => {
    for (const [fd, events] of watched)
      if (events) tolerating(['ENOENT', 'EPERM'], () => epollControl(poll, EPOLL_CTL_ADD, fd, eventFor(fd, events)));
    dup3(poll, old, O_CLOEXEC);
  });
}
