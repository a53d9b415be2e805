import { readdirSync, readFileSync } from 'node:fs';
import { sha256 } from '../core/ids.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';
import { dataDirPaths } from './data-dir.ts';

export interface ConfigFile {
  path: string;
  required: boolean;
}

/**
 * Outside `state`, so the server cannot write it. A reload may be run by root, and sends the server the files that
 * the config names: a server that could choose the config could have any file read to it.
 */
const originPath = (dataDir: string): string => dataDirPaths(dataDir).configOrigin;

export const rememberConfigFile = (dataDir: string, file: ConfigFile): void => writeJsonFile(originPath(dataDir), file);

/** The file that the data directory's server was started with. */
export const configFileOf = (dataDir: string): ConfigFile | undefined => readJsonFile(originPath(dataDir));

/** A config crosses to the server in the shape that the code gives it, so both sides must be the same code. */
export function buildId(): string {
  const dir = import.meta.dirname;
  const programs = readdirSync(dir).filter((name) => name.endsWith('.mjs'));
  return sha256(Buffer.concat(programs.sort().map((name) => readFileSync(`${dir}/${name}`))));
}
