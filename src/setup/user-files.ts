import { existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { tolerating } from '../core/errors.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';

function userDir(variable: string, fallback: string): string {
  return resolve(process.env[variable] || resolve(homedir(), fallback), 'stockade');
}

export const defaultDataDir = (): string => userDir('XDG_DATA_HOME', '.local/share');
export const userCacheDir = (): string => userDir('XDG_CACHE_HOME', '.cache');
export const defaultConfigFile = (): string => `${userDir('XDG_CONFIG_HOME', '.config')}/stockade.yaml`;

/** Never the working directory's: a repository, or a file taken out of a sandbox, must not be able to set policy. */
export function configFile(named: string | undefined): { path: string; required: boolean } {
  const path = named || process.env.STOCKADE_CONFIG;
  return {
    path: path ? resolve(path) : defaultConfigFile(),
    required: Boolean(path),
  };
}

/** What lets a user reach a server that they started. It lies outside the data directory, which holds no key in clear. */
export interface Login {
  instance: string;
  dataDir: string;
  adminKey: string;
  /** What `stockade env` prints. */
  runnerKey?: string;
}

export const loginDir = (): string => `${userDir('XDG_STATE_HOME', '.local/state')}/servers`;
export const loginPath = (instance: string): string => `${loginDir()}/${instance}.json`;

export function savedLogins(): Login[] {
  const names = tolerating(['ENOENT'], () => readdirSync(loginDir())) ?? [];
  return names
    .filter((name) => name.endsWith('.json'))
    .flatMap((name) => readJsonFile<Login>(`${loginDir()}/${name}`) ?? []);
}

export function saveLogin(login: Login): void {
  mkdirSync(loginDir(), { recursive: true, mode: 0o700 });
  writeJsonFile(loginPath(login.instance), login, { flush: true });
  for (const { instance, dataDir } of savedLogins())
    if (!existsSync(dataDir)) rmSync(loginPath(instance), { force: true });
}

/** All that Stockade keeps for this user, or would read, whichever server it is for. */
export function userPaths(): string[] {
  return [loginDir(), defaultDataDir(), configFile(undefined).path, ...savedLogins().map(({ dataDir }) => dataDir)];
}
