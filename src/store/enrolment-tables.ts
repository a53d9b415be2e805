import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface EnrolmentTables {
  worker_enrolments: {
    name: string;
    kind: 'pod' | 'machine';
    /** In each of its certificates. A pod's is its uid. */
    enrolment: string;
    /** When its newest certificate does. */
    expires_at: number;
    revoked_at: number | null;
  };
  worker_tokens: {
    /** SHA-256 of the secret, which is random enough to need no slow hash. */
    hash: string;
    name: string;
    expires_at: number;
    /** Once it is spent: SHA-256 of the public key that it was spent on. */
    spent_on: string | null;
  };
}

export async function createEnrolmentTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('worker_enrolments')
    .addColumn('name', 'text', primary)
    .addColumn('kind', 'text', required)
    .addColumn('enrolment', 'text', required)
    .addColumn('expires_at', 'bigint', required)
    .addColumn('revoked_at', 'bigint')
    .execute();
  await schema
    .createTable('worker_tokens')
    .addColumn('hash', 'text', primary)
    .addColumn('name', 'text', required)
    .addColumn('expires_at', 'bigint', required)
    .addColumn('spent_on', 'text')
    .execute();
}
