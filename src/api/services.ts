import type { Keys } from '../access/keys.ts';
import type { Projects } from '../access/projects.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Head } from '../audit/chain.ts';
import type { Verification } from '../audit/verify.ts';
import type { Config } from '../config/config.ts';
import type { Logger } from '../core/logger.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Guests } from '../sandboxes/guests.ts';
import type { Metrics } from '../sandboxes/metrics.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Store } from '../store/store.ts';
import type { WorkerStatus } from '../worker/seam.ts';

/** All that the routes translate to. */
export interface Services {
  config: Config;
  store: Store;
  audit: AuditLog;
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
    verifyAudit(anchors: Head[]): Promise<Verification>;
    stop(actor: string, killSandboxes: boolean): void;
  };
}
