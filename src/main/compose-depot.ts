import type { SandboxServices } from '../api/services.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import { Depot } from '../depot/depot.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { Worker } from '../worker/seam.ts';

export interface DepotGivens {
  fleet: Worker;
  config: LiveConfig;
  store: Store;
  secrets: Secrets;
  log: Logger;
}

export interface ComposedDepot {
  depot: Depot;
  /** Call before the sandboxes are taken back. */
  attach(services: SandboxServices): void;
  /** Call once every part has named what it keeps in storage. */
  start(): Promise<void>;
  close(): Promise<void>;
}

export async function composeDepot({ fleet }: DepotGivens): Promise<ComposedDepot> {
  return { depot: new Depot(fleet), attach: () => {}, start: async () => {}, close: async () => {} };
}
