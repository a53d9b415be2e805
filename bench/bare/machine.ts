import type { Output } from '../side.ts';

/** A guest under a runtime that is driven by hand, with nothing of Stockade's around it. */
export interface BareGuest {
  /** Through `/bin/bash -l -c`. */
  run(text: string): Promise<Output>;
  /** Into an empty directory, unsynced. The guest runs on. */
  checkpoint(directory: string): Promise<void>;
  destroy(): Promise<void>;
}

/** Both resolve when the guest has answered. */
export interface BareRuntime {
  boot(): Promise<BareGuest>;
  restore(directory: string): Promise<BareGuest>;
}
