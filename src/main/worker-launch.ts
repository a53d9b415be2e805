import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import type { Config, HostSettings } from '../config/config.ts';
import { dataDirPaths } from '../config/data-dir.ts';
import { loadConfig, parseConfig } from '../config/load.ts';
import { hostDirectoriesOf } from '../config/volumes-section.ts';
import { errnoOf, StockadeError } from '../core/errors.ts';
import type { Endpoint } from '../core/hostname.ts';
import { randomHex, sha256 } from '../core/ids.ts';
import { statProcess } from '../core/process-identity.ts';
import { parseJoinToken } from '../link/join-token.ts';
import { membershipPath, type Proof } from '../link/membership.ts';
import { configFile, userPaths } from '../setup/user-files.ts';
import { lockDataDir, startJailerFor } from './unprivileged.ts';

export interface WorkerOptions {
  join: Endpoint;
  dataDir: string;
  token?: string;
  podToken?: string;
  ca?: string;
  config?: string;
  volumesDir?: string;
  probePort?: number;
  drainTimeoutMs?: number;
}

export interface WorkerSettings extends Pick<WorkerOptions, 'join' | 'probePort' | 'drainTimeoutMs'> {
  instance: string;
  stateDir: string;
  boot: string;
  proof: Proof;
  host: HostSettings;
  hostDirectories: string[];
  sharedVolumes: boolean;
}

const OWN_SECTIONS = ['host', 'volumes'];
/** A worker that was just killed holds the data directory a moment longer. */
const LOCK_WAIT_MS = 3000;

function refuse(message: string, hint: string): never {
  throw new StockadeError('invalid_argument', message, { hint });
}

function readGiven(path: string, flag: string): string {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch (error) {
    return refuse(`Cannot read ${path} (${errnoOf(error)})`, `Check ${flag}.`);
  }
}

/** Only a file that is named, since the usual one is a server's. */
function ownConfig(named: string | undefined): Config {
  const { path, required } = configFile(named);
  if (!required) return parseConfig('', path);
  const config = loadConfig(path, { required });
  const others = Object.keys(parse(readFileSync(path, 'utf8')) ?? {}).filter((key) => !OWN_SECTIONS.includes(key));
  if (others.length === 0) return config;
  return refuse(
    `${path} has ${others.join(', ')}, which a worker would not apply`,
    `Keep ${OWN_SECTIONS.join(' and ')} here, and put all else in the replicas' config.`,
  );
}

function proofOf({ token, podToken, ca, dataDir }: WorkerOptions): Proof {
  if (podToken && ca && !token) {
    const trust = readGiven(ca, '--ca');
    if (!trust.includes('BEGIN CERTIFICATE') || trust.includes('PRIVATE KEY'))
      refuse(`${ca} must hold the CA's certificate, and not its key`, 'Whoever has the key can pass for a replica.');
    return { kind: 'pod', tokenFile: resolve(podToken), token: readGiven(podToken, '--pod-token'), trust };
  }
  if (podToken || ca)
    refuse('A pod needs both --pod-token and --ca, and a machine only --token', 'Give one or the other.');
  if (token) return { kind: 'machine', token: parseJoinToken(token) };
  if (existsSync(membershipPath(dataDirPaths(dataDir).state))) return { kind: 'machine' };
  return refuse('This machine has not joined a cluster yet', 'Give --token, from "stockade workers token".');
}

/** It changes with the data directory, the kernel's boot and the container, and not with this process. */
function bootOf(dataDir: string): string {
  const path = `${dataDir}/worker-id`;
  if (!existsSync(path)) writeFileSync(path, randomHex(32), { flag: 'wx', flush: true });
  const ids = [path, '/proc/sys/kernel/random/boot_id'].map((file) => readFileSync(file, 'utf8'));
  return sha256(JSON.stringify([ids, statProcess(1)?.startTicks])).slice(0, 32);
}

async function takeDataDir(path: string): Promise<{ dataDir: string; held: number }> {
  for (const giveUpAt = Date.now() + LOCK_WAIT_MS; Date.now() < giveUpAt; await sleep(50)) {
    const { dataDir, held } = lockDataDir(path);
    if (held !== undefined) return { dataDir, held };
  }
  throw new StockadeError('already_exists', `A worker or a server is already running on ${path}`, {
    hint: 'Stop it first, or use another --data-dir.',
  });
}

/** In place of this process. */
export async function launchWorker(options: WorkerOptions): Promise<void> {
  const { join, probePort, drainTimeoutMs } = options;
  const config = ownConfig(options.config);
  const proof = proofOf(options);
  const lock = await takeDataDir(options.dataDir);
  // Not that of a server on the same directory, whose jailer must never be under a lease.
  const instance = sha256(`worker ${process.getuid?.()} ${lock.dataDir}`).slice(0, 12);
  const hostDirectories = hostDirectoriesOf(config.volumes);
  const volumesDir = options.volumesDir && resolve(options.volumesDir);
  const given = [options.dataDir, options.podToken ?? []].flat().map((path) => resolve(path));
  const privatePaths = [lock.dataDir, config.path, ...given, ...userPaths()];
  const { stateDir, launchOf } = await startJailerFor(lock, {
    instance,
    hostDirectories,
    privatePaths,
    volumesDir,
    isWorker: true,
  });
  const settings: WorkerSettings = {
    ...{ join, probePort, drainTimeoutMs, instance, stateDir, proof, host: config.host },
    boot: bootOf(lock.dataDir),
    hostDirectories: Object.keys(hostDirectories),
    sharedVolumes: Boolean(volumesDir),
  };
  launchOf('worker.mjs', settings).inForeground();
}
