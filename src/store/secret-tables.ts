import type { SchemaModule } from 'kysely';

export type SecretTables = Record<never, never>;

export async function createSecretTables(_schema: SchemaModule): Promise<void> {}
