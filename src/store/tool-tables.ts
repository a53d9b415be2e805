import type { SchemaModule } from 'kysely';

export type ToolTables = Record<never, never>;

export async function createToolTables(_schema: SchemaModule): Promise<void> {}
