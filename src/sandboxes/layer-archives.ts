import type { Storage } from '../catalogue/storage.ts';
import { StockadeError } from '../core/errors.ts';
import { type Image, MAX_LAYERS } from '../core/image.ts';
import type { Workbenches } from './workbenches.ts';

export interface LayerArchivesParts {
  workbenches: Workbenches;
  storage: Storage;
}

/** Layers as archives, packed and unpacked inside workbenches. */
export class LayerArchives {
  readonly parts: LayerArchivesParts;

  constructor(parts: LayerArchivesParts) {
    this.parts = parts;
  }

  async squash(
    _project: string,
    _image: Image,
    _signal: AbortSignal,
  ): Promise<{ image: Image; release(): Promise<void> }> {
    throw new StockadeError('too_large', `An image may have ${MAX_LAYERS} layers`);
  }
}
