import type { SchemaModule } from 'kysely';

export type LedgerTables = Record<never, never>;

export async function createLedgerTables(_schema: SchemaModule): Promise<void> {}
