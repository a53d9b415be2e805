import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface AuditTables {
  audit_entries: {
    writer: string;
    seq: number;
    at: number;
    type: string;
    project: string | null;
    sandbox: string | null;
    actor: string | null;
    payload_hash: string;
    hash: string;
  };
  /** Apart from the chain, so that a payload can be erased and the chain still hold. */
  audit_payloads: {
    writer: string;
    seq: number;
    salt: string;
    payload: string;
  };
  audit_checkpoints: {
    writer: string;
    kind: 'mark' | 'anchor';
    seq: number;
    at: number;
    /** The signed text, which alone is believed. The other columns are for finding it. */
    line: string;
  };
  audit_cursors: {
    /** A hash of the sink's address. */
    sink: string;
    /** The last entry that it has acknowledged. */
    seq: number;
    hash: string;
  };
}

export async function createAuditTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('audit_entries')
    .addColumn('writer', 'text', required)
    .addColumn('seq', 'bigint', required)
    .addColumn('at', 'bigint', required)
    .addColumn('type', 'text', required)
    .addColumn('project', 'text')
    .addColumn('sandbox', 'text')
    .addColumn('actor', 'text')
    .addColumn('payload_hash', 'text', required)
    .addColumn('hash', 'text', required)
    .addPrimaryKeyConstraint('audit_entries_key', ['writer', 'seq'])
    .execute();
  await schema.createIndex('audit_by_sandbox').on('audit_entries').columns(['sandbox', 'writer', 'seq']).execute();
  await schema
    .createTable('audit_payloads')
    .addColumn('writer', 'text', required)
    .addColumn('seq', 'bigint', required)
    .addColumn('salt', 'text', required)
    .addColumn('payload', 'text', required)
    .addPrimaryKeyConstraint('audit_payloads_key', ['writer', 'seq'])
    .execute();
  await schema
    .createTable('audit_checkpoints')
    .addColumn('writer', 'text', required)
    .addColumn('kind', 'text', required)
    .addColumn('seq', 'bigint', required)
    .addColumn('at', 'bigint', required)
    .addColumn('line', 'text', required)
    .execute();
  await schema
    .createIndex('audit_checkpoints_in_order')
    .on('audit_checkpoints')
    .columns(['writer', 'kind', 'seq'])
    .execute();
  await schema
    .createTable('audit_cursors')
    .addColumn('sink', 'text', primary)
    .addColumn('seq', 'bigint', required)
    .addColumn('hash', 'text', required)
    .execute();
}
