import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface ToolTables {
  /** Those that have given a list. No later one is their first. */
  tool_servers: { name: string; first_seen_at: number };
  tool_pins: {
    /** `server.tool`. */
    id: string;
    definition: string;
    /** When the server was first seen to offer something else. */
    changed_at: number | null;
  };
}

export async function createToolTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('tool_servers')
    .addColumn('name', 'text', primary)
    .addColumn('first_seen_at', 'bigint', required)
    .execute();
  await schema
    .createTable('tool_pins')
    .addColumn('id', 'text', primary)
    .addColumn('definition', 'text', required)
    .addColumn('changed_at', 'bigint')
    .execute();
}
