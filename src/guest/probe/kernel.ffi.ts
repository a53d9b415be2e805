import { errnoOf } from '../../core/errors.ts';
import { libc, libcCall, prctl } from '../../core/libc.ffi.ts';
import { socket } from '../../core/sockets.ffi.ts';
import { KiB } from '../../core/units.ts';
import { BARRED_CALLS, BARRED_SOCKETS } from './barred.ts';

/** A limit that gives way to a second try is none. */
const MAX_REFUSALS = 100;
const PR_GET_NO_NEW_PRIVS = 39;
/** The kernel refuses a socket with this flag before it looks for a driver, so none is ever loaded. */
const BAD_FLAG = 0x100;

/** `done`, or the name of the error. */
export function outcomeOf(action: () => unknown): string {
  try {
    action();
    return 'done';
  } catch (error) {
    return errnoOf(error) ?? 'failed';
  }
}

function tryEach<T>(all: Record<string, T>, action: (item: T) => unknown): Record<string, string> {
  return Object.fromEntries(Object.entries(all).map(([name, item]) => [name, outcomeOf(() => action(item))]));
}

export function tryCalls(): Record<string, string> {
  const call = libcCall('syscall', 'long', 'long, long, long, long, long, long');
  return tryEach(BARRED_CALLS, ([x64, arm64, a = 0, b = 0, c = 0, d = 0, e = 0]) =>
    call(process.arch === 'arm64' ? arm64 : x64, a, b, c, d, e),
  );
}

export function trySockets(): Record<string, string> {
  return tryEach(BARRED_SOCKETS, ([family, type, protocol]) => socket(family, type | BAD_FLAG, protocol));
}

export function mayGainPrivileges(): boolean {
  return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) === 0;
}

/** Starts threads that only wait, until there are `most` or many are refused. They count as processes, and cost far less. */
export function startThreads(most: number): number {
  const pause = libc.func('void* dlsym(void*, const char*)')(null, 'pause');
  const create = libc.func('int pthread_create(void*, void*, void*, void*)');
  const [thread, attributes] = [Buffer.alloc(8), Buffer.alloc(128)];
  libc.func('int pthread_attr_init(void*)')(attributes);
  libc.func('int pthread_attr_setstacksize(void*, size_t)')(attributes, 128 * KiB);
  let started = 0;
  for (let refused = 0; started < most && refused < MAX_REFUSALS; ) {
    if (create(thread, attributes, pause, null) === 0) started++;
    else refused++;
  }
  return started;
}
