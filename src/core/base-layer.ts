import { sha256 } from './ids.ts';

const MARK = 'ba5eba5e';

/** The id of the layer that stands in for a built-in image, on a machine which has another build. */
export const layerOfBase = (base: string): string => MARK + sha256(base).slice(0, 24 - MARK.length);

export const isLayerOfBase = (id: string): boolean => id.startsWith(MARK);

/** A build's guest bundle travels between workers as a base does, under this name. */
export const baseOfProgram = (program: string): string => `program-${program}`;

/** Unset for any other base. */
export const programOfBase = (base: string): string | undefined => /^program-([0-9a-f]{16})$/.exec(base)?.[1];
