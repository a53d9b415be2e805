import type { SchemaModule } from 'kysely';

export type VolumeTables = Record<never, never>;

export async function createVolumeTables(_schema: SchemaModule): Promise<void> {}
