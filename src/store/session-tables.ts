import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

export interface SessionTables {
  sessions: { id: string; project: string; record: string };
  /** A batch of frames, which lies from `start` to `position` in the log of its session, or deployment. */
  session_output: {
    session: string;
    start: number;
    position: number;
    /** How many bytes of the agent's output in this sandbox the log has, with this batch. */
    sandbox: string;
    taken: number;
    sealed: string;
  };
}

export async function createSessionTables(schema: SchemaModule): Promise<void> {
  await schema
    .createTable('sessions')
    .addColumn('id', 'text', primary)
    .addColumn('project', 'text', required)
    .addColumn('record', 'text', required)
    .execute();
  await schema
    .createTable('session_output')
    .addColumn('session', 'text', required)
    .addColumn('start', 'bigint', required)
    .addColumn('position', 'bigint', required)
    .addColumn('sandbox', 'text', required)
    .addColumn('taken', 'bigint', required)
    .addColumn('sealed', 'text', required)
    .addPrimaryKeyConstraint('session_positions', ['session', 'position'])
    .execute();
}
