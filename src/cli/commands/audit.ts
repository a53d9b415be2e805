import { type Command, InvalidArgumentError } from 'commander';
import { say } from '../../setup/progress.ts';
import { ADMIN } from '../api-client.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseCount } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';

interface Entry {
  id: number;
  at: string;
  type: string;
  sandbox: string | null;
  actor: string | null;
  message: string;
}

interface ListOptions extends ServerOptions {
  sandbox?: string;
  type?: string;
  limit?: number;
  json?: boolean;
}

type Head = { seq: number; hash: string };

const PAGE = 1000;
const DEFAULT_LIMIT = 1000;

function parseHead(text: string): Head {
  const [, seq, hash] = /^(\d{1,15}):([0-9a-f]{64})$/.exec(text.trim()) ?? [];
  if (!hash) throw new InvalidArgumentError('Expected NUMBER:HASH, as an earlier "audit verify" printed it.');
  return { seq: Number(seq), hash };
}

async function list(options: ListOptions): Promise<void> {
  const { sandbox, type, limit = DEFAULT_LIMIT } = options;
  const client = await connect(options);
  const entries: Entry[] = [];
  for (let more = true; more && entries.length <= limit; ) {
    const query = {
      sandbox,
      type,
      order: 'desc',
      after: entries.at(-1)?.id,
      limit: Math.min(PAGE, limit + 1 - entries.length),
    };
    const page = await client.call<Entry[]>('GET', `${ADMIN}/audit`, { query });
    entries.push(...page);
    more = page.length > 0;
  }
  if (entries.length > limit && options.limit === undefined)
    say(`these are the last ${limit} entries. For more, give --limit`);
  printList(entries.slice(0, limit).reverse(), options.json, 'No entry matches.', {
    ID: (entry) => String(entry.id),
    TIME: (entry) => shortTime(entry.at),
    TYPE: (entry) => entry.type,
    SANDBOX: (entry) => entry.sandbox ?? '-',
    ACTOR: (entry) => entry.actor ?? '-',
    WHAT: (entry) => entry.message,
  });
}

async function verify(options: ServerOptions & { head?: Head; json?: boolean }): Promise<void> {
  const json = { heads: options.head ? [options.head] : [] };
  const result = await (await connect(options)).call<{ ok: boolean; entries: number; head: Head; problem?: string }>(
    'POST',
    `${ADMIN}/audit/verify`,
    { json },
  );
  if (options.json) printJson(result);
  else if (result.ok) print(`OK: all ${result.entries} entries hold. Head: ${result.head.seq}:${result.head.hash}`);
  else print(`BROKEN: ${result.problem}. The first ${result.entries} entries hold.`);
  process.exitCode = result.ok ? 0 : 1;
}

export function addAudit(program: Command): void {
  const audit = program.command('audit').description('read and verify the audit log');
  audit
    .command('ls', { isDefault: true })
    .alias('list')
    .description('show the latest entries')
    .option('--sandbox <id>', "only this sandbox's")
    .option('--type <type>', 'only this type, such as refusal or command.start, or this kind, such as file')
    .option('-n, --limit <count>', `how many (default: ${DEFAULT_LIMIT})`, parseCount)
    .option('--json', 'as JSON, with all details')
    .action(list);
  audit
    .command('verify')
    .description('check that no entry has been changed, removed or cut off; exits with 1 if one has')
    .option('--head <number:hash>', 'a head that you noted elsewhere, which the log must still pass through', parseHead)
    .option('--json', 'as JSON')
    .action(verify);
}
