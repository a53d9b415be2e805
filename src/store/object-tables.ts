import type { SchemaModule } from 'kysely';

export type ObjectTables = Record<never, never>;

export async function createObjectTables(_schema: SchemaModule): Promise<void> {}
