import type { AuditLog } from '../audit/audit-log.ts';
import type { Logger } from '../core/logger.ts';
import type { Control } from '../worker/seam.ts';
import type { Placements } from './placements.ts';
import type { Roster } from './roster.ts';
import type { Timing } from './timing.ts';

/** What the parts of the fleet share. */
export interface FleetParts {
  audit: Pick<AuditLog, 'record' | 'note' | 'noteRepeatable'>;
  /** The control plane's own, which trusts whoever calls it. */
  control: Control;
  log: Logger;
  timing: Timing;
  roster: Roster;
  placements: Placements;
}
