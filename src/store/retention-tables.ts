import { type SchemaModule, sql } from 'kysely';
import { primary, required } from './columns.ts';

export interface RetentionTables {
  /** The logs of a policy's sandboxes have been erased, as far as they ended by this entry of the audit log. */
  log_cursors: { policy: string; seq: number };
}

export async function createRetentionTables(schema: SchemaModule): Promise<void> {
  await schema.alterTable('projects').addColumn('max_storage_bytes', 'bigint').execute();
  await schema
    .createTable('log_cursors')
    .addColumn('policy', 'text', primary)
    .addColumn('seq', 'bigint', required)
    .execute();
  for (const [name, type] of Object.entries({ audit_ends: 'sandbox.end', audit_erasures: 'audit.erase' }))
    await schema
      .createIndex(name)
      .on('audit_entries')
      .columns(['writer', 'seq'])
      .where(sql.ref('type'), '=', type)
      .execute();
}
