import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSandboxId } from '../option-values.ts';
import { print, printJson } from '../output.ts';

interface Entry {
  id: number;
  at: string;
  level: string;
  type: string;
  message: string;
}

const POLL_MS = 250;

export function addLogs(program: Command): void {
  program
    .command('logs')
    .description('show what happened in a sandbox: commands, files, limits and its end')
    .argument('<sandbox>', 'its id; it may have ended', parseSandboxId)
    .option('-f, --follow', 'go on until the sandbox ends')
    .option('--json', 'as JSON')
    .action(async (sandbox: string, options: ServerOptions & { follow?: boolean; json?: boolean }) => {
      const client = await connect(options);
      const kept: Entry[] = [];
      for (let after: number | undefined, ended = false; ; ) {
        const page = await client.call<Entry[]>('GET', `${ADMIN}/sandboxes/${sandbox}/logs`, { query: { after } });
        if (options.json) kept.push(...page);
        else for (const { at, level, message } of page) print(`${at}  ${level.padEnd(5)}  ${terminalText(message)}`);
        after = page.at(-1)?.id ?? after;
        ended ||= page.some(({ type }) => type === 'sandbox.end');
        if (page.length > 0) continue;
        if (ended || !options.follow) break;
        await sleep(POLL_MS);
      }
      if (options.json) printJson(kept);
    });
}
