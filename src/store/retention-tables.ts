import type { SchemaModule } from 'kysely';

export type RetentionTables = Record<never, never>;

export async function createRetentionTables(_schema: SchemaModule): Promise<void> {}
