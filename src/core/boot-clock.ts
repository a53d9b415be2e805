import { uptime } from 'node:os';

/**
 * Milliseconds since the kernel booted, to the nearest ten. It is the same in every process of a machine, cannot be set,
 * and counts the time that the machine was suspended, which timers and `performance.now()` do not.
 */
export const bootClockMs = (): number => Math.round(uptime() * 1000);
