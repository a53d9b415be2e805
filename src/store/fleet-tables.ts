import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface FleetTables {
  workers: {
    name: string;
    /** JSON: what it last said of itself, with its boot. */
    facts: string;
    cordoned: 0 | 1;
    /** The length of the leases that it was last given, which the next leader must sit out. */
    lease_ms: number;
    seen_at: number;
    /** Set once its last lease is known to have lapsed, and cleared before it gets another. */
    lost_at: number | null;
  };
  built_in_images: {
    template: string;
    image: string;
    built_at: number;
  };
}

export async function createFleetTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('workers')
    .addColumn('name', 'text', primary)
    .addColumn('facts', 'text', required)
    .addColumn('cordoned', 'integer', required)
    .addColumn('lease_ms', 'bigint', required)
    .addColumn('seen_at', 'bigint', required)
    .addColumn('lost_at', 'bigint')
    .execute();
  await schema
    .createTable('built_in_images')
    .addColumn('template', 'text', primary)
    .addColumn('image', 'text', required)
    .addColumn('built_at', 'bigint', required)
    .execute();
}
