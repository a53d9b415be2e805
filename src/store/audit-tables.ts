import type { SchemaModule } from 'kysely';
import { required } from './columns.ts';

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
}
