import type { SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';
import { createShelfTable, type ShelfRow } from './shelf-table.ts';

export interface HistoryTables {
  history_shelves: ShelfRow;
  /** All else of a history is sealed with its key, so scrubbing this small table erases it. */
  history_keys: { shelf: string; sealed_key: string };
  history_parts: { id: string; shelf: string; sealed: string };
  history_exchanges: {
    shelf: string;
    number: number;
    /** A keyed hash of its name. Null for an exchange that failed or was cut, which nothing continues. */
    conversation: string | null;
    sealed: string;
  };
}

export async function createHistoryTables(schema: SchemaModule): Promise<void> {
  await createShelfTable(schema, 'history_shelves');
  await schema
    .createTable('history_keys')
    .addColumn('shelf', 'text', primary)
    .addColumn('sealed_key', 'text', required)
    .execute();
  await schema
    .createTable('history_parts')
    .addColumn('shelf', 'text', required)
    .addColumn('id', 'text', required)
    .addColumn('sealed', 'text', required)
    .addPrimaryKeyConstraint('history_part_ids', ['shelf', 'id'])
    .execute();
  await schema
    .createTable('history_exchanges')
    .addColumn('shelf', 'text', required)
    .addColumn('number', 'integer', required)
    .addColumn('conversation', 'text')
    .addColumn('sealed', 'text', required)
    .addPrimaryKeyConstraint('history_numbers', ['shelf', 'number'])
    .execute();
  await schema
    .createIndex('history_conversations')
    .on('history_exchanges')
    .columns(['shelf', 'conversation', 'number'])
    .execute();
}
