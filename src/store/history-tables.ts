import type { SchemaModule } from 'kysely';

export type HistoryTables = Record<never, never>;

export async function createHistoryTables(_schema: SchemaModule): Promise<void> {}
