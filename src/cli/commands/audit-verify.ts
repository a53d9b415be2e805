import { createReadStream, readFileSync } from 'node:fs';
import { type Command, InvalidArgumentError } from 'commander';
import type { Head } from '../../audit/chain.ts';
import type { FileVerification } from '../../audit/verify-file.ts';
import { ADMIN } from '../../client/api-client.ts';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { collect } from '../option-values.ts';
import { print, printJson, shortTime } from '../output.ts';

interface Options extends ServerOptions {
  file?: string;
  key?: string[];
  partial?: boolean;
  head?: Head;
  json?: boolean;
}

const KEY_HINT = 'Give what "stockade audit key" printed: the file that holds it, or its middle line.';

function parseHead(text: string): Head {
  const [, seq, hash] = /^(\d{1,15}):([0-9a-f]{64})$/.exec(text.trim().toLowerCase()) ?? [];
  if (!hash) throw new InvalidArgumentError('Expected NUMBER:HASH, as an earlier "audit verify" printed it.');
  return { seq: Number(seq), hash };
}

async function readKey(given: string): Promise<string> {
  const { parsePublicKey, publicKeyText } = await import('../../core/ed25519.ts');
  let why = 'it holds no Ed25519 public key';
  try {
    const key = parsePublicKey(given) ?? parsePublicKey(readFileSync(given, 'utf8'));
    if (key) return publicKeyText(key);
  } catch (error) {
    why = `it is no key, and no file that can be read (${errnoOf(error)})`;
  }
  throw new StockadeError('invalid_argument', `Cannot use --key: ${why}`, { hint: KEY_HINT });
}

async function checkFile(file: string, { key, partial }: Options, noted: Head[]): Promise<FileVerification> {
  // The file names its key, but so would a forged one.
  if (!key) throw new StockadeError('invalid_argument', '--file needs --key', { hint: KEY_HINT });
  const keys = await Promise.all(key.map(readKey));
  const { verifyFile } = await import('../../audit/verify-file.ts');
  return verifyFile(file === '-' ? process.stdin : createReadStream(file), { keys, noted, partial }).catch((error) => {
    throw errnoOf(error) ? new StockadeError('invalid_argument', `Cannot read ${file}: ${errnoOf(error)}`) : error;
  });
}

async function checkServer(options: Options, heads: Head[]): Promise<FileVerification> {
  if (options.key || options.partial)
    throw new StockadeError('invalid_argument', '--key and --partial need --file', {
      hint: 'To check a server against a key: stockade audit export | stockade audit verify --file - --key KEY',
    });
  return (await connect(options)).call('POST', `${ADMIN}/audit/verify`, { json: { heads } });
}

function describe({ ok, problem, entries, erased, after, head, filter, signedAtMs }: FileVerification): string[] {
  if (!ok) return [`BROKEN: ${problem}.${entries > 0 ? ` The first ${entries} entries hold.` : ''}`];
  const time = (ms: number): string => shortTime(new Date(ms).toISOString());
  const { fromMs, untilMs, ...rest } = filter ?? {};
  const terms = { ...rest, since: fromMs && time(fromMs), until: untilMs && time(untilMs) };
  return [
    `OK: all ${entries} entries hold. Head: ${head.seq}:${head.hash}`,
    ...(erased ? [`The payloads of ${erased} have been erased, on record.`] : []),
    ...(filter ? [`They are only those that match ${JSON.stringify(terms)}.`] : []),
    ...(after > 0 && !filter ? [`They follow entry ${after}, where a signed checkpoint lets them begin.`] : []),
    ...(signedAtMs ? [`Signed at ${time(signedAtMs)}.`] : []),
  ];
}

export function addAuditVerify(audit: Command): void {
  audit
    .command('verify')
    .description('check that no entry has been changed, removed or cut off; exits with 1 if one has')
    .option('--file <path>', 'check an export, or what a sink received, with no server; - is stdin')
    .option('--key <file>', 'the public key that must have signed the file; repeat it if the key changed', collect)
    .option('--partial', "the file may begin with any of a sink's batches")
    .option('--head <number:hash>', 'a head that you noted elsewhere, which the log must still pass through', parseHead)
    .option('--json', 'as JSON')
    .action(async (options: Options) => {
      const { file, head, json } = options;
      const noted = head ? [head] : [];
      const result = await (file === undefined ? checkServer(options, noted) : checkFile(file, options, noted));
      if (json) printJson(result);
      else for (const line of describe(result)) print(terminalText(line));
      process.exitCode = result.ok ? 0 : 1;
    });
}
