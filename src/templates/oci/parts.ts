import type { AuditLog } from '../../audit/audit-log.ts';
import type { Storage } from '../../catalogue/storage.ts';
import type { LiveConfig } from '../../config/live-config.ts';
import type { Workbenches } from '../../sandboxes/workbenches.ts';
import type { Store } from '../../store/store.ts';

export interface PullsParts {
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  storage: Storage;
  workbenches: Workbenches;
}
