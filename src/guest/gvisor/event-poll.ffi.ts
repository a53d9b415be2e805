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
const LOOP = { watchers: 104, count: 112 };
const WATCHER = { events: 44 };
const POINTER_BYTES = 8;

function eventFor(fd: number, events: number): Uint32Array {
  // Some releases of libuv never read their eventfd, and the others read all of it, so its edges serve both.
  const mask = readlinkSync(`/proc/self/fd/${fd}`) === 'anon_inode:[eventfd]' ? events | EPOLLET : events;
  return process.arch === 'x64' ? Uint32Array.of(mask, fd, 0) : Uint32Array.of(mask, 0, fd, 0);
}

/**
 * A restore can bring back what had been deleted from an epoll set. The closed socket then reports a hang-up for ever,
 * which ends each connection that gets its number. Nothing can delete it again, so the event loop is given a new set.
 */
export function renewEventPoll(): void {
  const node = koffi.load(null);
  const loop = node.func('void* uv_default_loop()')();
  const watchers = koffi.decode(loop, LOOP.watchers, 'void*');
  const count: number = koffi.decode(loop, LOOP.count, 'uint32');
  closing(epollCreate(O_CLOEXEC), (poll) => {
    for (let fd = 0; fd < count; fd++) {
      const watcher = koffi.decode(watchers, fd * POINTER_BYTES, 'void*');
      const events: number = watcher ? koffi.decode(watcher, WATCHER.events, 'uint32') : 0;
      if (events) tolerating(['ENOENT', 'EPERM'], () => epollControl(poll, EPOLL_CTL_ADD, fd, eventFor(fd, events)));
    }
    dup3(poll, node.func('int uv_backend_fd(void*)')(loop), O_CLOEXEC);
  });
}
