import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { StockadeError } from '../core/errors.ts';

export const SQLITE_ADDON = 'better_sqlite3.node';

/** The path of one that fits this Node. A package holds none, so it may have to be fetched or compiled: as the user, never through sudo. */
export async function findSqliteAddon(dist: string): Promise<string> {
  if (existsSync(`${dist}/${SQLITE_ADDON}`)) return `${dist}/${SQLITE_ADDON}`;
  const child = spawn(`${dist}/../scripts/sqlite-addon`, [process.execPath], { stdio: ['ignore', 'pipe', 'inherit'] });
  const [output, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
  if (status !== 0) throw new StockadeError('unavailable', 'A server cannot start without the SQLite addon');
  return output.trimEnd();
}
