import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

/** Their logs are in `session_output`, under their ids. */
export interface DeploymentTables {
  deployments: { id: string; project: string; record: string };
}

export async function createDeploymentTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('deployments')
    .addColumn('id', 'text', primary)
    .addColumn('project', 'text', required)
    .addColumn('record', 'text', required)
    .execute();
}
