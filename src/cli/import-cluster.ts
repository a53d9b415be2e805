import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BackupDone } from '../api/admin/archive-routes.ts';
import { type BackupHeader, encodeHeader, keyOf, readHeader } from '../archive/backup-format.ts';
import type { Imported } from '../archive/import-summary.ts';
import type { Bytes } from '../blobs/byte-reader.ts';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { dataDirPaths } from '../config/data-dir.ts';
import { StockadeError } from '../core/errors.ts';
import { postTargetOf } from '../core/post.ts';
import { terminalText } from '../core/terminal-text.ts';
import { say } from '../setup/progress.ts';
import { connect, dataDirOf, runningClient, type ServerOptions } from './find-server.ts';
import { configuredKeys, contentOf, readMasterKey } from './restore-backup.ts';
import { downloadBackup, sourceOf } from './save-backup.ts';

interface Options extends ServerOptions {
  masterKeyFile?: string;
}

const LAST_BACKUP_MS = 15_000;
const TAKE_OVER_MS = 120_000;

function namedCluster(): ApiClient {
  const cluster = process.env.STOCKADE_API_URL ? runningClient({}) : undefined;
  if (!cluster) {
    throw new StockadeError('invalid_argument', 'No cluster is named', {
      hint: 'Set STOCKADE_API_URL to its address, and STOCKADE_API_KEY to its admin key.',
    });
  }
  const target = postTargetOf(cluster.url);
  if (target?.tls || target?.isLocal) return cluster;
  throw new StockadeError('denied', `An import sends this machine's master key, and ${cluster.url} has no TLS`, {
    hint: 'Use its https:// address, or "kubectl port-forward" and http://127.0.0.1.',
  });
}

const keyFileOf = (dataDir: string): string => `${dataDirPaths(dataDir).state}/master.key`;

function masterKeyOf(header: BackupHeader, { masterKeyFile }: Options, dataDir: string): string {
  const opens = (key: string): boolean => keyOf(header, key) !== undefined;
  const own = keyFileOf(dataDir);
  const path = masterKeyFile ?? (existsSync(own) ? own : undefined);
  const found =
    (path === undefined ? undefined : [readMasterKey(path)].find(opens)) ??
    (masterKeyFile === undefined ? configuredKeys(undefined).find(opens) : undefined);
  if (found) return found;
  throw new StockadeError('invalid_argument', "No master key at hand opens the machine's data", {
    hint: 'Give it with --master-key-file. By default it is state/master.key in the data directory.',
  });
}

/** The backup of an import that was cut a moment ago may still be ending. */
async function backupOf(dataDir: string, onDone: (done: BackupDone) => void, signal: AbortSignal) {
  const server = await connect({ dataDir: sourceOf({ dataDir }) });
  for (const giveUpAt = performance.now() + LAST_BACKUP_MS; ; await sleep(200)) {
    try {
      return await readHeader(downloadBackup(server, onDone, signal));
    } catch (error) {
      if (StockadeError.from(error).code !== 'already_exists' || performance.now() > giveUpAt) throw error;
    }
  }
}

/** The leader that took the import stops, and the next one starts after it in the log. */
async function untilLoaded(cluster: ApiClient, { entry }: Imported): Promise<void> {
  const query = { type: 'server.start', after: entry, limit: 1 };
  const signal = AbortSignal.timeout(TAKE_OVER_MS);
  for (; !signal.aborted; await sleep(200)) {
    const starts = await cluster.call<unknown[]>('GET', `${ADMIN}/audit`, { query, signal }).catch((error) => error);
    // The machine may have known this key too, with fewer rights.
    if (starts.length > 0 || ['unauthenticated', 'denied'].includes(starts.code)) return;
  }
  say("the cluster has the data, but no leader has loaded it yet. See the replicas' logs");
}

function report({ lost, borrowedFrom, objectsIn, missingPolicies }: Imported, done: BackupDone | undefined): void {
  if (lost > 0) say(`sandboxes that were running, and stay behind: ${lost}`);
  if (done?.memories)
    say(`snapshots and paused sandboxes that have their files, and not their memory: ${done.memories}`);
  for (const place of borrowedFrom)
    say(
      `cold snapshots are still in ${terminalText(place)}. Name that store under coldStorage.s3 in the cluster's config`,
    );
  for (const place of objectsIn)
    say(`objects are still in ${terminalText(place)}. Name that bucket under objects.s3 in the cluster's config`);
  if (missingPolicies.length > 0)
    say(`add these policies to the cluster's config: ${terminalText(missingPolicies.join(', '))}`);
}

export async function importCluster(file: string | undefined, options: Options): Promise<void> {
  const cluster = namedCluster();
  const dataDir = dataDirOf(options);
  // A server that is started here to be read would otherwise take the cluster's keys for its own.
  for (const name of ['STOCKADE_API_URL', 'STOCKADE_API_KEY']) delete process.env[name];
  if (file === undefined && existsSync(keyFileOf(dataDir))) delete process.env.STOCKADE_MASTER_KEY;
  await cluster.call('GET', `${ADMIN}/server`);
  let done: BackupDone | undefined;
  const hangUp = new AbortController();
  try {
    const { header, body } = await (file === undefined
      ? backupOf(dataDir, (summary) => (done = summary), hangUp.signal)
      : readHeader(contentOf(file)));
    const masterKey = masterKeyOf(header, options, dataDir);
    async function* request(): Bytes {
      yield Buffer.concat([Buffer.from(masterKey), encodeHeader(header)]);
      yield* body;
    }
    say(`copying ${file ?? dataDir} to ${cluster.url}`);
    const headers = { 'Content-Type': 'application/octet-stream' };
    const imported = await cluster
      .call<Imported>('POST', `${ADMIN}/cluster/import`, { headers, body: request() })
      .catch((cause: unknown) => {
        const { code, message } = StockadeError.from(cause);
        if (code !== 'unavailable') throw cause;
        const why = message.startsWith('Cannot reach') ? 'The connection to the cluster was lost' : message;
        throw new StockadeError(code, `The import was cut short, and can be run again. ${why}`, { cause });
      });
    await untilLoaded(cluster, imported);
    const counts = Object.entries(done?.counts ?? {}).map(([what, count]) => `${what}: ${count}`);
    say(`imported ${file ?? dataDir}${done ? ` (${counts.join(', ')})` : ''}`);
    report(imported, done);
  } finally {
    hangUp.abort();
  }
}
