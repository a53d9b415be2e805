import type { SchemaModule } from 'kysely';
import { required } from './columns.ts';

export interface ModelTables {
  /** What providers have stored for a session. */
  provider_ids: {
    project: string;
    session: string;
    provider: string;
    id: string;
    tokens: number | null;
    created_at: number;
  };
}

export async function createModelTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('provider_ids')
    .addColumn('project', 'text', required)
    .addColumn('session', 'text', required)
    .addColumn('provider', 'text', required)
    .addColumn('id', 'text', required)
    .addColumn('tokens', 'bigint')
    .addColumn('created_at', 'bigint', required)
    .addPrimaryKeyConstraint('provider_ids_key', ['project', 'session', 'provider', 'id'])
    .execute();
  await schema.createIndex('provider_ids_by_age').on('provider_ids').column('created_at').execute();
}
