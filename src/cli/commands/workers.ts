import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { WorkerRow } from '../../api/admin/worker-routes.ts';
import { ADMIN } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { DEFAULT_WORKER_PORT } from '../../core/service-ports.ts';
import { formatBytes } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseDrainTimeout, parsePeriod } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';

type Options = ServerOptions & { json?: boolean };

const POLL_MS = 250;
/** For what is still moving when a drain's time is up. */
const OVERTIME_MS = 600_000;

const pathOf = (name: string): string => `${ADMIN}/workers/${encodeURIComponent(name)}`;

function statusOf({ state, cordoned, leaving, drain }: WorkerRow): string {
  const draining = drain && (drain.remaining > 0 ? 'draining' : 'drained');
  return [state, leaving && 'leaving', draining ?? (cordoned && 'cordoned')].filter(Boolean).join(', ');
}

async function list(options: Options): Promise<void> {
  const rows = await (await connect(options)).call<WorkerRow[]>('GET', `${ADMIN}/workers`);
  const bytes = (amount: number | null): string => (amount === null ? '-' : formatBytes(amount));
  printList(rows, options.json, 'No worker has joined. To add a machine, run: stockade workers token', {
    NAME: (row) => row.id,
    KIND: (row) => row.kind,
    STATUS: statusOf,
    SANDBOXES: (row) => String(row.sandboxes),
    'FREE MEMORY': (row) => bytes(row.freeMemoryBytes),
    'FREE DISK': (row) => bytes(row.freeDiskBytes),
    TIERS: (row) => row.tiers.join(','),
    VERSION: (row) => row.version,
  });
}

async function makeToken(name: string | undefined, options: Options & { expires?: number }): Promise<void> {
  type Made = { name: string; token: string; expiresAt: string; url?: string };
  const json = { name, expiresInMs: options.expires };
  const made = await (await connect(options)).call<Made>('POST', `${ADMIN}/workers/tokens`, { json });
  if (options.json) return printJson(made);
  print(made.token);
  say(`With this token one machine can join as ${made.name}, until ${shortTime(made.expiresAt)}. Give it on stdin to:`);
  say(`  stockade worker --join ${made.url ?? `HOST:${DEFAULT_WORKER_PORT}`} --token -`);
}

async function drain(
  name: string,
  options: Options & { finish?: true; timeout?: number; wait: boolean },
): Promise<void> {
  const client = await connect(options);
  const json = { mode: options.finish ? 'finish' : 'move', timeoutMs: options.timeout };
  let row = await client.call<WorkerRow>('POST', `${pathOf(name)}/drain`, { json });
  for (let told = 0; options.wait && row.drain?.remaining !== 0; await sleep(POLL_MS)) {
    if (!row.drain) throw new StockadeError('conflict', `The drain of ${name} was ended before it was empty`);
    if (Date.now() > Date.parse(row.drain.deadline) + OVERTIME_MS)
      throw new StockadeError('timeout', `${name} is not empty yet`, {
        hint: 'The drain goes on. See "stockade audit".',
      });
    if (row.drain.remaining !== told) say(`Sandboxes still on ${name}: ${(told = row.drain.remaining)}`);
    row = await client.call<WorkerRow>('GET', pathOf(name));
  }
  if (options.json) printJson(row);
  else say(row.drain?.remaining === 0 ? `${name} is empty, and gets no new sandboxes` : `${name} is being drained`);
}

export function addWorkers(program: Command): void {
  const workers = program.command('workers').description("list, add, drain and remove a cluster's workers");
  workers.command('ls', { isDefault: true }).description('list the workers').option('--json', 'as JSON').action(list);
  workers
    .command('token')
    .description('print a token with which one machine can join, once')
    .argument('[name]', "the worker's name (default: a new one)")
    .option('--expires <duration>', 'how long it can be used, up to 7d (default: 1h)', parsePeriod)
    .option('--json', 'as JSON')
    .action(makeToken);
  workers
    .command('drain')
    .description('give a worker no new sandboxes, and wait until its own have moved or ended')
    .argument('<name>', 'the worker')
    .option('--finish', 'move nothing before the timeout')
    .option('--timeout <duration>', 'what is still there then is moved by its files (default: 5m)', parseDrainTimeout)
    .option('--no-wait', 'return once the drain has begun')
    .option('--json', 'as JSON')
    .action(drain);
  workers
    .command('uncordon')
    .description('end any drain, and give the worker new sandboxes again')
    .argument('<name>', 'the worker')
    .action(async (name: string, options: Options) => {
      await (await connect(options)).call('POST', `${pathOf(name)}/uncordon`);
    });
  workers
    .command('rm')
    .description("revoke a worker's certificates and token, and forget it")
    .argument('<name>', 'the worker')
    .option('--force', 'even if it has sandboxes, which are then lost')
    .action(async (name: string, options: Options & { force?: true }) => {
      await (await connect(options)).call('DELETE', `${pathOf(name)}${options.force ? '?force=true' : ''}`);
    });
}
