import type { Keys } from '../access/keys.ts';
import type { Projects } from '../access/projects.ts';
import type { Approvals } from '../approvals/approvals.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Guests } from '../sandboxes/guests.ts';
import type { Metrics } from '../sandboxes/metrics.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { WorkerStatus } from '../worker/seam.ts';
import type { PublicAddress } from './address.ts';
import type { ArchiveServices } from './admin/archive-routes.ts';
import type { AuditServices } from './admin/audit-routes.ts';
import type { BuildServices } from './admin/build-routes.ts';
import type { SandboxNotices } from './admin/sandbox-notices.ts';
import type { StorageServices } from './admin/storage-routes.ts';
import type { VolumeServices } from './admin/volume-routes.ts';
import type { Passes } from './previews/passes.ts';

/** All that the routes translate to. */
export type Services = CoreServices & VolumeServices & BuildServices & ArchiveServices & StorageServices;

export interface CoreServices {
  stateDir: string;
  config: LiveConfig;
  address: PublicAddress;
  passes: Passes;
  notices: SandboxNotices;
  store: Store;
  audit: AuditLog;
  auditServices: AuditServices;
  secrets: Secrets;
  approvals: Approvals;
  keys: Keys;
  projects: Projects;
  sandboxes: Sandboxes;
  guests: Guests;
  commands: Commands;
  metrics: Metrics;
  log: Logger;
  server: {
    version: string;
    startedAtMs: number;
    exitsWhenIdle: boolean;
    status(): Promise<WorkerStatus>;
    stop(actor: string, killSandboxes: boolean): void;
  };
}
