import type { Tier } from '../core/tiers.ts';
import type { AuditTables } from './audit-tables.ts';
import type { BuildTables } from './build-tables.ts';
import type { ColdTables } from './cold-tables.ts';
import type { DeploymentTables } from './deployment-tables.ts';
import type { DepotTables } from './depot-tables.ts';
import type { DrainTables } from './drain-tables.ts';
import type { EnrolmentTables } from './enrolment-tables.ts';
import type { FleetTables } from './fleet-tables.ts';
import type { HistoryTables } from './history-tables.ts';
import type { LedgerTables } from './ledger-tables.ts';
import type { ModelTables } from './model-tables.ts';
import type { ObjectTables } from './object-tables.ts';
import type { PullTables } from './pull-tables.ts';
import type { RetentionTables } from './retention-tables.ts';
import type { SecretTables } from './secret-tables.ts';
import type { SessionTables } from './session-tables.ts';
import type { TemplateTables } from './template-tables.ts';
import type { ToolTables } from './tool-tables.ts';
import type { VolumeTables } from './volume-tables.ts';

/** Times are milliseconds since 1970. Columns of JSON are text, which SQLite and PostgreSQL both hold. */
export interface Tables
  extends AuditTables,
    SecretTables,
    TemplateTables,
    BuildTables,
    PullTables,
    VolumeTables,
    ColdTables,
    RetentionTables,
    SessionTables,
    DeploymentTables,
    EnrolmentTables,
    DepotTables,
    DrainTables,
    ModelTables,
    LedgerTables,
    FleetTables,
    HistoryTables,
    ObjectTables,
    ToolTables {
  projects: {
    id: string;
    default_policy: string | null;
    minimum_tier?: Tier | null;
    max_sandboxes: number | null;
    max_memory_bytes: number | null;
    max_cpus: number | null;
    max_storage_bytes?: number | null;
    budget_usd?: number | null;
    budget_tokens?: number | null;
    budget_period?: 'day' | 'month' | 'total' | null;
    created_at: number;
  };
  keys: {
    id: string;
    /** SHA-256 of the key, which is random enough to need no slow hash. */
    hash: string;
    project: string;
    name: string;
    role: string;
    /** JSON: a list of names, in which `*` stands for all. */
    policies: string;
    default_policy: string | null;
    minimum_tier?: Tier | null;
    created_at: number;
    expires_at: number | null;
    revoked_at: number | null;
  };
  sandboxes: {
    id: string;
    project: string;
    deadline_at: number;
    /** JSON: all else. */
    record: string;
  };
}
