import type { SchemaModule } from 'kysely';

export type SessionTables = Record<never, never>;

export async function createSessionTables(_schema: SchemaModule): Promise<void> {}
