import { once } from 'node:events';
import { createReadStream, readFileSync } from 'node:fs';
import type { Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { type BackupHeader, keyOf, readEntries, readHeader } from '../archive/backup-format.ts';
import {
  inUse,
  markFinished,
  type Restored,
  type RestoreOutcome,
  type RestoreTask,
  requireRestorable,
  undoRestore,
} from '../archive/restore-target.ts';
import { type Bytes, drain } from '../blobs/byte-reader.ts';
import { loadConfig } from '../config/load.ts';
import { parseKey } from '../config/secrets-section.ts';
import { StockadeError } from '../core/errors.ts';
import { send } from '../core/frame-stream.ts';
import { terminalText } from '../core/terminal-text.ts';
import { MiB } from '../core/units.ts';
import { say } from '../setup/progress.ts';
import { configFile } from '../setup/user-files.ts';
import { fileFailure } from './file-failure.ts';
import { dataDirOf, type ServerOptions } from './find-server.ts';
import { shortTime } from './output.ts';

interface Options extends ServerOptions {
  masterKeyFile?: string;
  config?: string;
  check?: boolean;
}

export async function* contentOf(file: string): Bytes {
  try {
    yield* file === '-' ? process.stdin : createReadStream(file, { highWaterMark: MiB });
  } catch (error) {
    throw fileFailure('read', file, error);
  }
}

export function readMasterKey(path: string): string {
  let key: string | undefined;
  try {
    key = parseKey(readFileSync(path, 'utf8').trim());
  } catch (error) {
    throw fileFailure('read', path, error);
  }
  if (key) return key;
  throw new StockadeError('invalid_argument', `${path} holds no master key, which is 32 bytes in hex or base64`);
}

export function configuredKeys(config: string | undefined): string[] {
  const file = configFile(config);
  const { masterKey, previousMasterKey } = loadConfig(file.path, file).secrets;
  return [masterKey, previousMasterKey].flatMap((key) => key?.sensitive ?? []);
}

function unlock(header: BackupHeader, { masterKeyFile, config }: Options): RestoreTask {
  const masterKey = masterKeyFile === undefined ? undefined : readMasterKey(masterKeyFile);
  const given = masterKey ? [masterKey] : configuredKeys(config);
  const [key] = given.flatMap((candidate) => keyOf(header, candidate) ?? []);
  if (key) return { header, key, masterKey };
  const problem = given.length > 0 ? 'This master key does not open the backup' : 'The backup needs its master key';
  throw new StockadeError('invalid_argument', problem, {
    hint: `Give the one that the server had at ${shortTime(header.createdAt)}, with --master-key-file or in STOCKADE_MASTER_KEY. By default it is state/master.key in its data directory.`,
  });
}

/** This process may be root, so another, which runs as the server would, reads what is in the backup. */
async function restoreTo(dataDir: string, restore: RestoreTask, body: Bytes, config?: string): Promise<Restored> {
  requireRestorable(dataDir);
  const { prepareLaunch } = await import('../main/launch.ts');
  const launch = await prepareLaunch({ dataDir, port: 0, config, idleExitMs: undefined, restore });
  if (!launch) throw inUse(dataDir);
  const helper = launch.asHelper();
  const input = (helper.stdin as Writable).on('error', () => {});
  let unreadable: unknown;
  const feed = async (): Promise<void> => {
    for await (const piece of body) await send(input, piece);
  };
  feed()
    .catch((error: unknown) => (unreadable = input.destroyed ? undefined : error))
    .finally(() => input.end());
  const [output] = await Promise.all([text(helper.stdout as Readable), once(helper, 'close')]);
  if (output === '') throw new StockadeError('internal', 'The restore was cut short', { hint: 'Run it again.' });
  const outcome: RestoreOutcome = JSON.parse(output);
  if ('error' in outcome) {
    undoRestore(dataDir);
    throw unreadable ?? StockadeError.revive(outcome.error);
  }
  await markFinished(dataDir);
  return outcome.restored;
}

export async function restoreBackup(file: string, options: Options): Promise<void> {
  const { header, body } = await readHeader(contentOf(file));
  const task = unlock(header, options);
  const backup = `the backup of ${shortTime(header.createdAt)}`;
  if (options.check) {
    for await (const { bytes } of readEntries(header, task.key, body)) await drain(bytes);
    return say(`${backup} is whole, and this key opens it`);
  }
  const dataDir = dataDirOf(options);
  const { lost, borrowedFrom } = await restoreTo(dataDir, task, body, options.config);
  say(`restored ${backup} to ${dataDir}`);
  if (lost > 0) say(`sandboxes that were running, and are recorded as lost: ${lost}`);
  for (const place of borrowedFrom)
    say(
      `cold snapshots are in ${terminalText(place)}. With that store in its config, the server makes copies of its own`,
    );
  say(
    task.masterKey ? `the master key is now in ${dataDir}/state/master.key too` : 'give the server the same master key',
  );
}
