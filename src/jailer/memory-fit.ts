import { isDeepStrictEqual } from 'node:util';
import { StockadeError } from '../core/errors.ts';
import { formatExactBytes } from '../core/units.ts';
import type { SlotShape } from './requests.ts';

/** What a guest was started with. Its memory is of use only with the same. */
export interface Makings {
  shape: SlotShape;
  guestBundle: string;
  fingerprint: Record<string, string>;
}

/** Where a guest is to carry on. `disk` is the kept one, for the memory of a pause. */
export type Setting = Omit<Makings, 'guestBundle'> & { disk?: string };

export const UNUSABLE = 'Its memory cannot be restored here: ';
const MAX_SHOWN_LENGTH = 80;

export function unusable(why: string, cause?: unknown): StockadeError {
  return new StockadeError('memory_unusable', UNUSABLE + why, { cause });
}

/** All that keeps memory from being restored in another setting, for a person to read. */
export function misfits(made: Setting, wanted: Setting): string[] {
  // One tier's runtime and machine say nothing about another's.
  if (made.shape.tier !== wanted.shape.tier)
    return differences({ 'the tier': made.shape.tier }, { 'the tier': wanted.shape.tier });
  const isSame = (part: (setting: Setting) => unknown): boolean => isDeepStrictEqual(part(made), part(wanted));
  return [
    ...differences(factsOf(made), factsOf(wanted)),
    ...(isSame(({ shape }) => shape.volumes) ? [] : ['it was stored with other volumes']),
    ...(isSame(({ disk, shape: { image } }) => [disk, image.base, image.layers])
      ? []
      : ['it was stored with other files']),
  ];
}

function factsOf({ shape: { machine, readOnlyRoot, sudo }, fingerprint }: Setting): Record<string, string> {
  return {
    ...fingerprint,
    'the number of processors': String(machine?.cpus),
    'the memory limit': formatExactBytes(machine?.memoryBytes ?? 0),
    'the limit on processes': String(machine?.processes),
    'filesystem.root': readOnlyRoot ? 'read-only' : 'writable',
    'filesystem.sudo': String(sudo),
    'host.emulateMicrovms': String(machine?.emulated),
  };
}

function differences(made: Record<string, string>, wanted: Record<string, string>): string[] {
  return Object.keys({ ...made, ...wanted })
    .map((name) => ({ name, was: made[name] ?? 'unknown', is: wanted[name] ?? 'unknown' }))
    .filter(({ was, is }) => was !== is)
    .map(({ name, was, is }) =>
      Math.max(was.length, is.length) > MAX_SHOWN_LENGTH ? `${name} changed` : `${name} changed from ${was} to ${is}`,
    );
}
