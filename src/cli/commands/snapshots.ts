import type { Command } from 'commander';
import { ADMIN, remoteError } from '../../client/api-client.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseCount, parseDuration, parseSandboxId } from '../option-values.ts';
import { print, printList, shortTime } from '../output.ts';
import { addArchive } from './backup.ts';
import { type Outcome, printOutcome } from './pause.ts';

type Options = ServerOptions & { json?: boolean; filesOnly?: boolean };

interface Snapshot extends Outcome {
  id: string;
  sandbox: string;
  policy: string;
  tier: string;
  cold: boolean;
  createdAt: string;
  usedAt: string;
}

interface Forks extends Outcome {
  sandboxes: { id: string }[];
  errors: Record<string, unknown>[];
}

function addCatalogue(snapshots: Command): void {
  snapshots
    .command('create')
    .description("keep a sandbox as a template, while it runs on; a container's memory is not kept")
    .argument('<sandbox>', 'its id', parseSandboxId)
    .argument('[name]', 'NAME or NAME:TAG; one that is taken gets this as its new version')
    .option('--files-only', 'leave its memory out')
    .option('--json', 'as JSON')
    .action(async (id: string, name: string | undefined, options: Options) => {
      const made = await (await connect(options)).call<Snapshot>('POST', `${ADMIN}/sandboxes/${id}/snapshots`, {
        json: { name, filesOnly: options.filesOnly },
      });
      printOutcome(made, [made.id], options, 'made a snapshot', made);
    });
  snapshots
    .command('ls')
    .description('list snapshots')
    .option('--json', 'as JSON')
    .action(async (options: Options) => {
      const rows = await (await connect(options)).call<Snapshot[]>('GET', `${ADMIN}/snapshots`);
      printList(rows, options.json, 'There is no snapshot. Try: stockade snapshots create SANDBOX', {
        ID: (row) => row.id,
        SANDBOX: (row) => row.sandbox,
        POLICY: (row) => row.policy,
        KEEPS: (row) => (row.memoryKept ? 'memory, files' : 'files'),
        TIER: (row) => row.tier,
        STORAGE: (row) => (row.cold ? 'cold' : 'local'),
        CREATED: (row) => shortTime(row.createdAt),
        USED: (row) => shortTime(row.usedAt),
      });
    });
  snapshots
    .command('rm')
    .description('delete snapshots, with every copy')
    .argument('<snapshot...>', 'their ids')
    .action(async (ids: string[], options: Options) => {
      const client = await connect(options);
      for (const id of ids) {
        await client.call('DELETE', `${ADMIN}/snapshots/${encodeURIComponent(id)}`).then(
          () => print(id),
          (error: unknown) => (process.exitCode = report(error)),
        );
      }
    });
  addArchive(snapshots);
}

export function addSnapshots(program: Command): void {
  addCatalogue(program.command('snapshots').alias('snapshot').description('make, list and delete snapshots'));
  program
    .command('fork')
    .description("make copies of a sandbox; a container's memory is not copied")
    .argument('<sandbox>', 'its id', parseSandboxId)
    .option('-n, --count <number>', 'how many (default: 1)', parseCount)
    .option('--timeout <duration>', 'how long each is to run (default: 5m)', parseDuration)
    .option('--files-only', 'boot each copy, without the memory')
    .option('--json', 'as JSON')
    .action(async (id: string, { count, timeout, ...options }: Options & { count?: number; timeout?: number }) => {
      const json = { count, timeoutMs: timeout, filesOnly: options.filesOnly };
      const forks = await (await connect(options)).call<Forks>('POST', `${ADMIN}/sandboxes/${id}/fork`, { json });
      const ids = forks.sandboxes.map((sandbox) => sandbox.id);
      if (ids.length > 0 || options.json) printOutcome(forks, ids, options, 'forked', forks);
      for (const error of forks.errors) process.exitCode = report(remoteError(error));
    });
  program
    .command('reset')
    .description("replace a sandbox's files and processes with a snapshot's, under the same id")
    .argument('<sandbox>', 'its id', parseSandboxId)
    .argument('<snapshot>', 'a snapshot or a template')
    .option('--files-only', "boot it, without the snapshot's memory")
    .option('--json', 'as JSON')
    .action(async (id: string, snapshot: string, options: Options) => {
      const reply = await (await connect(options)).call<Outcome>('POST', `${ADMIN}/sandboxes/${id}/reset`, {
        json: { snapshot, filesOnly: options.filesOnly },
      });
      printOutcome(reply, [id], options, 'reset', reply);
    });
}
