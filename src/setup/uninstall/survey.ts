import { spawnSync } from 'node:child_process';
import { lstatSync, readdirSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';
import { hostPaths, INSTANCE_PATTERN, instancePaths } from '../../core/host-paths.ts';
import { SERVER_ACCOUNT } from '../server-account.ts';

/** Goes to root on stdin. */
export interface UninstallTask {
  uid: number;
  /** Those that this user has a login for. */
  instances: string[];
  allUsers: boolean;
}

export interface Instance {
  id: string;
  isOwn: boolean;
  /** Whom its server runs as, while it has a server or a sandbox. */
  serverUid: number | undefined;
}

export interface Removal {
  instances: Instance[];
  /** Other users' that are running. While there is one, all that users share stays. */
  spared: Instance[];
  paths: string[];
  hasService: boolean;
  hasAccount: boolean;
}

export const UNIT = 'stockade.service';
const UNIT_PATH = `/etc/systemd/system/${UNIT}`;
const SERVICE_PATHS = [UNIT_PATH, `${UNIT_PATH}.d`, '/etc/default/stockade'];
const SHARED_PATHS = [hostPaths.lib, '/var/cache/stockade-test', hostPaths.run];

export const isThere = (path: string): boolean =>
  tolerating(['ENOENT', 'ENOTDIR', 'EACCES'], () => lstatSync(path)) !== undefined;

/** An account of that name that can log in is somebody's own. */
function serverAccountUid(): number | undefined {
  const entry = spawnSync('getent', ['passwd', SERVER_ACCOUNT], { encoding: 'utf8' }).stdout ?? '';
  const [, , uid, , , home, shell] = entry.trim().split(':');
  return home === '/nonexistent' && shell?.endsWith('/nologin') ? Number(uid) : undefined;
}

/** What uninstalling would take from the host. It needs no privilege, so the user can be asked before sudo is. */
export function survey({ uid, instances: known, allUsers }: UninstallTask): Removal {
  const account = serverAccountUid();
  const names = [hostPaths.run, hostPaths.stores].flatMap(
    (dir) => tolerating(['ENOENT'], () => readdirSync(dir)) ?? [],
  );
  const all = [...new Set([...names, ...known])]
    .filter((name) => INSTANCE_PATTERN.test(name))
    .map((id): Instance => {
      const serverUid = tolerating(['ENOENT'], () => lstatSync(instancePaths(id).jailerSocket))?.uid;
      const isOwn = serverUid === undefined ? known.includes(id) : serverUid === (uid || account);
      return { id, isOwn, serverUid };
    });
  const spared = allUsers ? [] : all.filter(({ isOwn, serverUid }) => !isOwn && serverUid !== undefined);
  const isWhole = spared.length === 0;
  const instances = isWhole ? all : all.filter(({ isOwn }) => isOwn);
  const ownPaths = instances.map(({ id }) => instancePaths(id)).flatMap(({ store, disks, run }) => [store, disks, run]);
  const servicePaths = isWhole || uid === 0 ? SERVICE_PATHS : [];
  const paths = [...servicePaths, ...(isWhole ? SHARED_PATHS : ownPaths)].filter(isThere);
  return {
    instances,
    spared,
    paths,
    hasService: paths.includes(UNIT_PATH),
    hasAccount: isWhole && account !== undefined,
  };
}
