import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface ColdTables {
  /** A row is there before the first of its objects, and until the last is gone. */
  cold_copies: {
    id: string;
    /** The snapshot's. */
    version: string;
    /** The data directory that wrote the objects. No other removes them. */
    owner: string;
    /** The store, as people name it. Null: the folder in the state directory. */
    place: string | null;
    /** JSON: what each layer took on the host's disk, bottom first. Each is one object. */
    layer_sizes: string;
    bytes: number;
    /** Null until all objects are written, and again once the snapshot is deleted. */
    sealed_key: string | null;
    /** When what an unfinished write had left was first removed. */
    swept_at: number | null;
  };
}

export async function createColdTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('cold_copies')
    .addColumn('id', 'text', primary)
    .addColumn('version', 'text', required)
    .addColumn('owner', 'text', required)
    .addColumn('place', 'text')
    .addColumn('layer_sizes', 'text', required)
    .addColumn('bytes', 'bigint', required)
    .addColumn('sealed_key', 'text')
    .addColumn('swept_at', 'bigint')
    .execute();
}
