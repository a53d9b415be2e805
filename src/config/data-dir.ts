import { statSync } from 'node:fs';
import { readJsonFile } from '../core/json-file.ts';
import { isAlive, type ProcessIdentity } from '../core/process-identity.ts';

/** A data directory belongs to whoever starts the server. The server itself can write only to `state`. */
export function dataDirPaths(dataDir: string) {
  return {
    state: `${dataDir}/state`,
    lock: `${dataDir}/server.lock`,
    log: `${dataDir}/server.log`,
    trust: `${dataDir}/trust.pem`,
    configOrigin: `${dataDir}/config-origin.json`,
    unfinishedRestore: `${dataDir}/restore.unfinished`,
  };
}

export function statePaths(state: string) {
  return {
    database: `${state}/stockade.db`,
    auditHead: `${state}/audit.head`,
    notice: `${state}/server.json`,
    lastPort: `${state}/port.json`,
  };
}

/** In `state`. The CLI reaches its own server here, from any network namespace, and no other user can stand in for it. */
export const API_SOCKET = 'api.sock';

/** Written by a server that is ready, for the CLI to find. */
export interface ServerNotice extends ProcessIdentity {
  port: number;
  exitsWhenIdle: boolean;
  configStamp: string;
}

export function runningServer(dataDir: string): ServerNotice | undefined {
  let notice: ServerNotice | undefined;
  try {
    notice = readJsonFile(statePaths(dataDirPaths(dataDir).state).notice);
  } catch {
    // One that cannot be read is another user's, or was cut short by a power failure.
  }
  // The CLI may be root, and the server wrote this.
  return notice && [notice.pid, notice.port].every(Number.isInteger) && isAlive(notice) ? notice : undefined;
}

/** Changes whenever the config file does. */
export function configStamp(path: string): string {
  return `${path} ${statSync(path, { throwIfNoEntry: false })?.ctimeMs}`;
}
