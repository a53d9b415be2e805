import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface DrainTables {
  drains: {
    worker: string;
    mode: 'move' | 'finish';
    deadline_at: number;
    /** `leaving` if no operator asked for it. */
    cause: 'request' | 'leaving';
  };
}

export async function createDrainTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('drains')
    .addColumn('worker', 'text', primary)
    .addColumn('mode', 'text', required)
    .addColumn('deadline_at', 'bigint', required)
    .addColumn('cause', 'text', required)
    .execute();
}
