import { readFileSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { setrlimit } from '../core/libc.ffi.ts';
import type { Marks } from './platform.ts';

const RLIMIT_LOCKS = 10;

/**
 * A command's descendants may leave its session and lose their parents. What they cannot shed is a hard resource
 * limit, so each command gets its own value of RLIMIT_LOCKS, which Linux stores and inherits but does not enforce.
 */
export const LOCK_MARKS: Marks = {
  set: (mark) => void setrlimit(RLIMIT_LOCKS, BigUint64Array.of(BigInt(mark), BigInt(mark))),
  of(pid) {
    const limits = tolerating(['ENOENT', 'ESRCH'], () => readFileSync(`/proc/${pid}/limits`, 'latin1'));
    return Number(/^Max file locks +\S+ +(\d+)/m.exec(limits ?? '')?.[1]);
  },
};
