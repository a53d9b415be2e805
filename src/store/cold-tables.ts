import type { SchemaModule } from 'kysely';

export type ColdTables = Record<never, never>;

export async function createColdTables(_schema: SchemaModule): Promise<void> {}
