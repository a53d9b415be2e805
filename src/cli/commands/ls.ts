import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { formatBytes } from '../../core/units.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { printList, shortTime } from '../output.ts';
import { addFreeze } from './freeze.ts';

interface Row {
  id: string;
  template: string;
  policy: string;
  tier: string;
  state: string;
  startedAt: string;
  endAt: string | null;
  paused?: { cause: string; memoryIn?: 'ram' | 'disk'; notStoredBecause?: string; lostBecause?: string };
  limits: { cpus: number; memoryBytes: number };
  metadata: Record<string, string>;
}

function stateOf({ state, tier, paused }: Row): string {
  if (state !== 'paused' || !paused) return state;
  const { cause, memoryIn, notStoredBecause, lostBecause } = paused;
  if (cause === 'move') return 'paused (between workers)';
  if (!memoryIn) return `paused (files${lostBecause ? `: ${lostBecause}` : ''})`;
  const notes = [
    cause === 'idle' && 'idle',
    tier !== 'container' && (memoryIn === 'disk' ? 'disk' : 'RAM'),
    notStoredBecause && 'not stored: see its logs',
  ].filter(Boolean);
  return notes.length > 0 ? `paused (${notes.join(', ')})` : state;
}

export function addLs(program: Command): void {
  program
    .command('ls')
    .description('list sandboxes, running and paused')
    .option('--json', 'as JSON')
    .action(async (options: ServerOptions & { json?: boolean }) => {
      const rows = await (await connect(options)).call<Row[]>('GET', `${ADMIN}/sandboxes`);
      printList(rows, options.json, 'No sandbox is running. Try: stockade run -it', {
        ID: (row) => row.id,
        STATE: stateOf,
        TEMPLATE: (row) => row.template,
        POLICY: (row) => row.policy,
        TIER: (row) => row.tier,
        CPUS: (row) => String(row.limits.cpus),
        MEMORY: (row) => formatBytes(row.limits.memoryBytes),
        STARTED: (row) => shortTime(row.startedAt),
        ENDS: (row) => (row.endAt ? shortTime(row.endAt) : ''),
        METADATA: (row) =>
          Object.entries(row.metadata)
            .map((pair) => pair.join('='))
            .join(' ')
            .replace(/(?<=^.{79}).{2,}/su, '…'),
      });
    });
  addFreeze(program);
}
