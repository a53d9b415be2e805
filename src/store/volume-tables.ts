import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface VolumeTables {
  volumes: {
    id: string;
    stored: string;
    project: string;
    name: string;
    size_bytes: number;
    created_at: number;
  };
}

export async function createVolumeTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('volumes')
    .addColumn('id', 'text', primary)
    .addColumn('stored', 'text', required)
    .addColumn('project', 'text', required)
    .addColumn('name', 'text', required)
    .addColumn('size_bytes', 'bigint', required)
    .addColumn('created_at', 'bigint', required)
    .addUniqueConstraint('volume_names', ['project', 'name'])
    .execute();
}
