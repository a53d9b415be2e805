import type { SchemaModule } from 'kysely';
import { required } from './columns.ts';

export interface PullTables {
  pulled_images: {
    project: string;
    origin: string;
    /** JSON: its layers and settings, and the names that led to it. Never a login. */
    record: string;
  };
}

export async function createPullTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('pulled_images')
    .addColumn('project', 'text', required)
    .addColumn('origin', 'text', required)
    .addColumn('record', 'text', required)
    .addPrimaryKeyConstraint('pulled_images_key', ['project', 'origin'])
    .execute();
}
