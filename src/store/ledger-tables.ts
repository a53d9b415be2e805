import type { CreateTableBuilder, SchemaModule } from 'kysely';
import { primary, required } from './columns.ts';

/** What adds up. Money is in billionths of a dollar. */
export const FIGURES = [
  'nano_usd',
  'calls',
  'estimated_calls',
  'input_tokens',
  'output_tokens',
  'cache_read_tokens',
  'cache_write_tokens',
  'reasoning_tokens',
  'cpu_us',
  'running_ms',
  'memory_mib_ms',
] as const;

export type Figures = Record<(typeof FIGURES)[number], number>;

/** The day is a date in UTC. Sandbox time is under the model "". */
export interface UsageKey {
  project: string;
  session: string;
  day: string;
  model: string;
}

export interface LedgerTables {
  session_usage: UsageKey & Figures;
  /** The same sums again, all under the session "", so that a project's totals do not cost a row for each sandbox. */
  project_usage: UsageKey & Figures;
  /** What is charged if the server does not live to settle it. */
  reservations: UsageKey & {
    id: string;
    nano_usd: number;
    input_tokens: number;
    output_tokens: number;
    /** Set for an allowance, which is charged only if this boot of the host has ended. */
    boot: string | null;
  };
  /** How far each running epoch has been charged. JSON. */
  meter_marks: { id: string; mark: string };
}

export async function createLedgerTables(schema: SchemaModule): Promise<void> {
  const key = ['project', 'session', 'day', 'model'] as const;
  const keyed = (name: string, numbers: readonly string[]) => {
    let table = schema.createTable(name) as CreateTableBuilder<string, string>;
    for (const column of key) table = table.addColumn(column, 'text', required);
    for (const column of numbers) table = table.addColumn(column, 'bigint', required);
    return table;
  };
  for (const name of ['session_usage', 'project_usage'])
    await keyed(name, FIGURES)
      .addPrimaryKeyConstraint(`${name}_key`, [...key])
      .execute();
  await keyed('reservations', ['nano_usd', 'input_tokens', 'output_tokens'])
    .addColumn('id', 'text', primary)
    .addColumn('boot', 'text')
    .execute();
  await schema
    .createTable('meter_marks')
    .addColumn('id', 'text', primary)
    .addColumn('mark', 'text', required)
    .execute();
  await schema.alterTable('projects').addColumn('budget_usd', 'double precision').execute();
  await schema.alterTable('projects').addColumn('budget_tokens', 'bigint').execute();
  await schema.alterTable('projects').addColumn('budget_period', 'text').execute();
}
