import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface TemplateTables {
  templates: {
    id: string;
    project: string;
    /** JSON: all of it, so that any change is one commit. Variables and a caller's network rules are sealed. */
    record: string;
  };
  /** Those that were set while the server ran. The config has its own. */
  pools: {
    project: string;
    template: string;
    tag: string;
    policy: string;
    size: number;
  };
  /** One row. The id of each layer, disk and volume begins with it, so that no database sweeps away another's. */
  storage_owner: { tag: string };
}

export async function createTemplateTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('templates')
    .addColumn('id', 'text', primary)
    .addColumn('project', 'text', required)
    .addColumn('record', 'text', required)
    .execute();
  await schema
    .createTable('pools')
    .addColumn('project', 'text', required)
    .addColumn('template', 'text', required)
    .addColumn('tag', 'text', required)
    .addColumn('policy', 'text', required)
    .addColumn('size', 'integer', required)
    .addPrimaryKeyConstraint('pools_key', ['project', 'template', 'tag', 'policy'])
    .execute();
  await schema.createTable('storage_owner').addColumn('tag', 'text', primary).execute();
}
