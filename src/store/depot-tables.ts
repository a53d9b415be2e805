import type { SchemaModule } from 'kysely';
import { primary } from './columns.ts';

export interface DepotTables {
  /** A cluster's copy in S3 of a stored file. The row is there before its object, and until that is gone. */
  parcels: {
    /** The object's name. */
    id: string;
    /** JSON: what it is a copy of. Null, like the key, until the object is whole, and again once it is not needed. */
    label: string | null;
    sealed_key: string | null;
    /** Null, or from when an object that was never finished can no longer appear. */
    settled_at: number | null;
  };
}

export async function createDepotTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('parcels')
    .addColumn('id', 'text', primary)
    .addColumn('label', 'text')
    .addColumn('sealed_key', 'text')
    .addColumn('settled_at', 'bigint')
    .execute();
}
