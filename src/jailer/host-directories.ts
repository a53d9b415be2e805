import { StockadeError } from '../core/errors.ts';
import type { HostDirectories } from '../core/host-paths.ts';

export interface HostDirectoryRequest {
  name: string;
  readOnly: boolean;
  /** The first id of the slot's range. */
  idBase: number;
}

/** Gives a descriptor of a mount that is attached nowhere yet. The caller attaches it, and closes the descriptor. */
export function openHostDirectory(_declared: HostDirectories, { name }: HostDirectoryRequest): number {
  throw new StockadeError('not_found', `The host directory "${name}" is not declared`);
}
