import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface SecretTables {
  secrets: {
    id: string;
    /** JSON: all that may be shown. The seal covers it, so an edit to it leaves the value unreadable. */
    record: string;
    sealed: string;
  };
  /** The server's own keys: its data keys under the master key, and those of its CAs and tokens under a data key. */
  sealed_keys: {
    name: string;
    sealed: string;
  };
}

export async function createSecretTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('secrets')
    .addColumn('id', 'text', primary)
    .addColumn('record', 'text', required)
    .addColumn('sealed', 'text', required)
    .execute();
  await schema
    .createTable('sealed_keys')
    .addColumn('name', 'text', primary)
    .addColumn('sealed', 'text', required)
    .execute();
}
