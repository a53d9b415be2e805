import type { MetadataFilter } from '../core/metadata-filter.ts';

/** Each term that is given narrows what is meant. */
export interface Selector {
  project?: string;
  /** Of sandboxes. A snapshot goes by the one that it was taken of. */
  ids?: string[];
  metadata?: MetadataFilter;
  /** Last used, paused or ended by then. */
  beforeMs?: number;
}
