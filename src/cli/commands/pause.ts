import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseDuration, parseSandboxId } from '../option-values.ts';
import { print, printJson } from '../output.ts';

interface Options extends ServerOptions {
  filesOnly?: boolean;
  timeout?: number;
  json?: boolean;
}

export interface Outcome {
  memoryKept: boolean;
  memoryIn?: 'ram' | 'disk';
  notKeptBecause?: string;
}

/** The ids go to stdout, for scripts, and what became of the memory to stderr. */
export function printOutcome(
  reply: unknown,
  ids: string[],
  { json }: { json?: boolean },
  did: string,
  { memoryKept, memoryIn, notKeptBecause }: Outcome,
): void {
  const kept = `its memory and files${memoryIn === 'disk' ? ' on disk' : ''}`;
  const notKept = `files only: memory was not kept${notKeptBecause ? `, because ${notKeptBecause}` : ''}`;
  if (json) printJson(reply);
  else for (const id of ids) print(id);
  if (!json) say(`${did}, with ${memoryKept ? kept : notKept}`);
}

export function addPause(program: Command): void {
  program
    .command('pause')
    .description('stop a sandbox and keep it, with no deadline')
    .argument('<sandbox>', 'its id', parseSandboxId)
    .option('--files-only', 'end its processes, and keep no memory')
    .option('--json', 'as JSON')
    .action(async (id: string, { filesOnly, ...options }: Options) => {
      const client = await connect(options);
      const reply = await client.call<{ paused?: Outcome }>('POST', `${ADMIN}/sandboxes/${id}/pause`, {
        json: { filesOnly },
      });
      printOutcome(reply, [id], options, 'paused', reply.paused ?? { memoryKept: !filesOnly });
    });
  program
    .command('resume')
    .description('let a paused sandbox run again')
    .argument('<sandbox>', 'its id', parseSandboxId)
    .option('--files-only', 'boot it from its files, without any processes that it had')
    .option('--timeout <duration>', 'how long it is to run (default: 5m)', parseDuration)
    .option('--json', 'as JSON')
    .action(async (id: string, { filesOnly, timeout, ...options }: Options) => {
      const client = await connect(options);
      const json = { filesOnly, timeoutMs: timeout };
      const reply = await client.call<Outcome>('POST', `${ADMIN}/sandboxes/${id}/resume`, { json });
      printOutcome(reply, [id], options, 'running', reply);
    });
}
