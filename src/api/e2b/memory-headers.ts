import { memoryPlaceOf, type Sandbox } from '../../sandboxes/sandbox.ts';
import type { RestContext } from '../rest-context.ts';

/** E2B's replies have no field for it, and there it is always so. */
export function sayMemoryKept(c: RestContext, isKept: boolean): void {
  c.header('Stockade-Memory-Kept', String(isKept));
}

/** Its tier and, if it is paused, what became of its memory. */
export function sayState(c: RestContext, { record }: Sandbox): void {
  const place = memoryPlaceOf(record);
  c.header('Stockade-Tier', record.policy.tier);
  if (record.paused) sayMemoryKept(c, place !== undefined);
  if (place) c.header('Stockade-Memory-In', place);
}
