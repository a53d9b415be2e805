import { GiB } from '../core/units.ts';

/**
 * The limit for unpacking one of our own archives, of a layer that took `storedBytes` on the host. The archive is
 * authenticated, and the disk that it goes to is sparse, so this is generous.
 */
export const roomFor = (storedBytes: number): number => 2 * storedBytes + GiB;
