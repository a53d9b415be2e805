import type { SchemaModule } from 'kysely';

export type PullTables = Record<never, never>;

export async function createPullTables(_schema: SchemaModule): Promise<void> {}
