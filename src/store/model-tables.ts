import type { SchemaModule } from 'kysely';

export type ModelTables = Record<never, never>;

export async function createModelTables(_schema: SchemaModule): Promise<void> {}
