import { sha256 } from './ids.ts';

const MARK = 'ba5eba5e';

/** The id of the layer that stands in for a built-in image, on a machine which has another build. */
export const layerOfBase = (base: string): string => MARK + sha256(base).slice(0, 24 - MARK.length);

export const isLayerOfBase = (id: string): boolean => id.startsWith(MARK);
