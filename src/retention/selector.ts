import { type MetadataFilter, matchesMetadata } from '../core/metadata-filter.ts';
import type { Item } from './item.ts';

/** Each term that is given narrows what is meant. */
export interface Selector {
  project?: string;
  /** Of sandboxes. A snapshot goes by the one that it was taken of. */
  ids?: string[];
  metadata?: MetadataFilter;
  /** Last used, paused or ended by then. */
  beforeMs?: number;
}

/** What has no project, sandbox or age is never selected by one. */
export function isSelected(item: Item, { project, ids, metadata, beforeMs }: Selector): boolean {
  return (
    (project === undefined || item.project === project) &&
    (ids === undefined || (item.sandbox !== undefined && ids.includes(item.sandbox.id))) &&
    (metadata === undefined || (item.sandbox !== undefined && matchesMetadata(item.sandbox.metadata, metadata))) &&
    (beforeMs === undefined || (item.usedAtMs ?? Infinity) <= beforeMs)
  );
}
