import { createHash } from 'node:crypto';
import { createReadStream, existsSync, renameSync, rmSync, statSync } from 'node:fs';
import { constants } from 'node:os';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import type { BackupDone } from '../api/admin/archive-routes.ts';
import { MAGIC } from '../archive/backup-format.ts';
import type { Bytes } from '../blobs/byte-reader.ts';
import { syncPath, writeDurably } from '../blobs/durable-file.ts';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { dataDirPaths, statePaths } from '../config/data-dir.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import { formatBytes } from '../core/units.ts';
import { say } from '../setup/progress.ts';
import { fileFailure } from './file-failure.ts';
import { connect, dataDirOf, onlyLocalServer, runningClient, type ServerOptions } from './find-server.ts';

async function toStdout(bytes: Bytes): Promise<void> {
  if (process.stdout.isTTY)
    throw new StockadeError('invalid_argument', 'A backup is not for a terminal', { hint: 'Name a file, or pipe it.' });
  for await (const piece of bytes)
    await new Promise((done, fail) => process.stdout.write(piece, (error) => (error ? fail(error) : done(0))));
}

async function requireReplaceable(path: string): Promise<void> {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) return;
  if (stats.isFile() && MAGIC.startsWith(await text(createReadStream(path, { end: MAGIC.length - 1 })))) return;
  throw new StockadeError('already_exists', `${path} is there already, and is no backup`, {
    hint: 'Name another file.',
  });
}

/** An older backup of that name stays until the new one is whole and on disk. */
async function toFile(path: string, bytes: Bytes): Promise<void> {
  await requireReplaceable(path);
  const draft = `${path}.${randomHex(8)}.part`;
  process.once('exit', () => existsSync(draft) && rmSync(draft));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
    process.once(signal, () => process.exit(128 + constants.signals[signal]));
  await writeDurably(draft, bytes);
  renameSync(draft, path);
  await syncPath(dirname(path));
}

/** Undefined for a server that is not this user's. */
export function sourceOf(options: ServerOptions): string | undefined {
  const local = onlyLocalServer(options);
  if (local || runningClient(options)) return local?.login.dataDir;
  const dataDir = dataDirOf(options);
  // A server would be started on it, and a misspelt name would give a backup of nothing.
  if (existsSync(statePaths(dataDirPaths(dataDir).state).database)) return dataDir;
  throw new StockadeError('not_found', `${dataDir} is no data directory of yours`, {
    hint: 'Name one with --data-dir.',
  });
}

export async function* downloadBackup(
  client: ApiClient,
  onDone: (done: BackupDone) => void,
  signal?: AbortSignal,
): Bytes {
  const hash = createHash('sha256');
  for await (const frame of await client.frames('POST', `${ADMIN}/backups`, { signal })) {
    if (frame.kind === 'data') {
      hash.update(frame.bytes);
      yield frame.bytes;
    } else if (frame.kind === 'done') {
      const done = frame.value as BackupDone;
      if (hash.digest('hex') !== done.sha256)
        throw new StockadeError('unavailable', 'The backup was changed on its way');
      onDone(done);
    }
  }
}

export async function saveBackup(file: string, options: ServerOptions): Promise<void> {
  const dataDir = sourceOf(options);
  let done!: BackupDone;
  async function* download(): Bytes {
    yield* downloadBackup(await connect(options), (summary) => (done = summary));
  }
  await (file === '-' ? toStdout(download()) : toFile(file, download())).catch((error: unknown) => {
    const where = file === '-' ? 'to stdout' : file;
    throw fileFailure('write', where, error);
  });
  const counts = Object.entries(done.counts).map(([what, count]) => `${what}: ${count}`);
  say(`backed up ${dataDir ?? 'the server'} in ${formatBytes(done.bytes)} (${counts.join(', ')})`);
  if (done.leftOut > 0)
    say(`cold snapshots that it does not hold, and that a restore needs their store for: ${done.leftOut}`);
  if (done.memories > 0)
    say(`snapshots and paused sandboxes of which it holds the files, and not the memory: ${done.memories}`);
  const key = done.isKeyOutside
    ? 'the one in secrets.masterKeyFile or STOCKADE_MASTER_KEY'
    : `in ${dataDir ?? "the server's data directory, as "}${dataDir ? '/' : ''}state/master.key`;
  say(
    `a restore needs the master key, which the backup does not hold. It is ${key}. Keep a copy, apart from the backup`,
  );
}
