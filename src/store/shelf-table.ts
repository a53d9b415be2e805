import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

/** The totals of what one session keeps of one kind. */
export interface ShelfRow {
  id: string;
  project: string;
  session: string;
  policy: string;
  bytes: number;
  count: number;
  used_at: number;
}

export async function createShelfTable(schema: SchemaModule, name: string): Promise<void> {
  await schema
    .createTable(name)
    .addColumn('id', 'text', primary)
    .addColumn('project', 'text', required)
    .addColumn('session', 'text', required)
    .addColumn('policy', 'text', required)
    .addColumn('bytes', 'bigint', required)
    .addColumn('count', 'integer', required)
    .addColumn('used_at', 'bigint', required)
    .addUniqueConstraint(`${name}_sessions`, ['project', 'session'])
    .execute();
}
