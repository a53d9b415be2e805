import { existsSync, readdirSync, rmSync } from 'node:fs';
import { syncPath, writeDurably } from '../blobs/durable-file.ts';
import { dataDirPaths, runningServer, statePaths } from '../config/data-dir.ts';
import { errnoOf, type PlainError, StockadeError, tolerating } from '../core/errors.ts';
import type { BackupHeader } from './backup-format.ts';

export interface RestoreTask {
  header: BackupHeader;
  /** The backup's own. */
  key: string;
  /** To be kept in the state directory. Unset if the server will get it from its config or a variable. */
  masterKey?: string;
}

export interface Restored {
  /** Sandboxes that were running. */
  lost: number;
  /** Where the cold snapshots lie that the backup does not hold. */
  borrowedFrom: string[];
}

/** What the process that restores says as it ends. After an error it has removed what it made outside the directory. */
export type RestoreOutcome = { restored: Restored } | { error: PlainError };

/** While this is there no server starts. It lies outside `state`, so only whoever restores can remove it. */
const markerOf = (dataDir: string): string => dataDirPaths(dataDir).unfinishedRestore;

export function inUse(dataDir: string): StockadeError {
  return new StockadeError('already_exists', `The data directory ${dataDir} is in use`, {
    hint: 'Restore to a new one, with --data-dir.',
  });
}

function notEmpty(dataDir: string): StockadeError {
  return new StockadeError('already_exists', `The data directory ${dataDir} is not empty`, {
    hint: 'Restore to a new one, with --data-dir.',
  });
}

/** It must be missing, empty, or left by a restore that did not finish. */
export function requireRestorable(dataDir: string): void {
  if (runningServer(dataDir)) throw inUse(dataDir);
  let names: string[];
  try {
    names = tolerating(['ENOENT'], () => readdirSync(dataDir)) ?? [];
  } catch (error) {
    throw new StockadeError('invalid_argument', `Cannot use ${dataDir} as the data directory (${errnoOf(error)})`);
  }
  if (names.some((name) => name !== 'lost+found') && !existsSync(markerOf(dataDir))) throw notEmpty(dataDir);
}

/** Call with the data directory locked. */
export async function markUnfinished(dataDir: string): Promise<void> {
  if (existsSync(markerOf(dataDir))) return;
  if (existsSync(statePaths(dataDirPaths(dataDir).state).database)) throw notEmpty(dataDir);
  await writeDurably(markerOf(dataDir), '');
  await syncPath(dataDir);
}

export async function markFinished(dataDir: string): Promise<void> {
  rmSync(markerOf(dataDir));
  await syncPath(dataDir);
}

/** Leaves the directory empty. Call with it locked. */
export function undoRestore(dataDir: string): void {
  const { state, lock } = dataDirPaths(dataDir);
  for (const path of [state, lock, markerOf(dataDir)]) rmSync(path, { recursive: true, force: true });
}

export function requireFinished(dataDir: string): void {
  if (!existsSync(markerOf(dataDir))) return;
  throw new StockadeError('unavailable', `A restore to ${dataDir} did not finish`, {
    hint: 'Run "stockade restore" again.',
  });
}
