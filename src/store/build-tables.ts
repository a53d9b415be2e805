import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface BuildTables {
  builds: {
    id: string;
    /** JSON: no text of the plan or of its output. */
    record: string;
    /** The log and the reason for a failure, which may quote anything. Null until the build ends. */
    sealed: string | null;
  };
  /** Cached steps and uploads. */
  build_cache: {
    /** The kind, the project and a hash. */
    id: string;
    /** JSON. */
    record: string;
  };
}

export async function createBuildTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('builds')
    .addColumn('id', 'text', primary)
    .addColumn('record', 'text', required)
    .addColumn('sealed', 'text')
    .execute();
  await schema
    .createTable('build_cache')
    .addColumn('id', 'text', primary)
    .addColumn('record', 'text', required)
    .execute();
}
