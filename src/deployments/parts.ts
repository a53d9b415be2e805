import type { Keys } from '../access/keys.ts';
import type { Projects } from '../access/projects.ts';
import type { Approvals } from '../approvals/approvals.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Creation } from '../sandboxes/creation.ts';
import type { Guests } from '../sandboxes/guests.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';
import type { Lives } from '../sandboxes/lives.ts';
import type { Notices } from '../sandboxes/output-log.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Snapshots } from '../sandboxes/snapshots.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { DeploymentRows } from './deployment-rows.ts';

export interface DeploymentParts {
  rows: DeploymentRows;
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  keys: Keys;
  projects: Projects;
  secrets: Secrets;
  approvals: Approvals;
  catalogue: Catalogue;
  storage: Storage;
  sandboxes: Sandboxes;
  creation: Creation;
  snapshots: Snapshots;
  layerArchives: LayerArchives;
  lives: Lives;
  guests: Guests;
  commands: Commands;
  notices: Notices;
  log: Logger;
}

/** Whoever waits for a change. */
export interface Watcher {
  /** It cancels the change, up to the switch. */
  signal: AbortSignal;
  /** Gets notices, and the output of the version that is starting. */
  onFrame?(frame: Buffer): void;
}
