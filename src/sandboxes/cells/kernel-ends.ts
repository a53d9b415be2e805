import { constants } from 'node:os';
import type { KernelEnd } from '../../channel/interpreter-calls.ts';

const CAUSES = {
  restarted: 'was restarted',
  removed: 'was removed with its context',
  stubborn: 'was killed, because a cell ran on after it was interrupted',
};

/** A sentence without its full stop. `limit` says which one the sandbox ran into meanwhile. */
export function describeKernelEnd({ cause, code, signal, complaint }: KernelEnd, limit: string | undefined): string {
  if (cause) return `The kernel ${CAUSES[cause]}`;
  const name = Object.entries(constants.signals).find(([, number]) => number === signal)?.[0] ?? `signal ${signal}`;
  const how = `${signal ? `was ended by ${name}` : `exited with ${code}`}${limit ? ` (${limit})` : ''}`;
  if (complaint === undefined) return `The kernel ${how}`;
  return `The kernel ${how} before it was ready${complaint && `: ${complaint}`}`;
}
