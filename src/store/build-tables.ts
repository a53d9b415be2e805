import type { SchemaModule } from 'kysely';

export type BuildTables = Record<never, never>;

export async function createBuildTables(_schema: SchemaModule): Promise<void> {}
