import { type ChildProcess, type IOType, spawn } from 'node:child_process';
import * as fs from 'node:fs';
import { resolve } from 'node:path';
import { markUnfinished, type RestoreTask, requireFinished } from '../archive/restore-target.ts';
import { configStamp, dataDirPaths } from '../config/data-dir.ts';
import { loadConfig } from '../config/load.ts';
import { rememberConfigFile } from '../config/reloading.ts';
import { type ServeFlags, settleServing } from '../config/settle-serving.ts';
import { hostDirectoriesOf } from '../config/volumes-section.ts';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { tryLock } from '../core/file-lock.ffi.ts';
import { instancePaths } from '../core/host-paths.ts';
import { newApiKey, sha256 } from '../core/ids.ts';
import { DEFAULT_API_PORT } from '../core/service-ports.ts';
import { programName } from '../setup/called-as.ts';
import { asRoot } from '../setup/elevate.ts';
import { hostCommand, SYSTEM_PATH } from '../setup/host-command.ts';
import { nodeOf } from '../setup/program-bundle.ts';
import { configFile, savedLogins, saveLogin, userPaths } from '../setup/user-files.ts';
import { givenAdminKey } from './admin-key.ts';
import type { ServerSettings } from './compose.ts';
import { become, memoryFile } from './exec.ffi.ts';

export { launchReplica } from './replica-launch.ts';

export interface LaunchOptions {
  dataDir: string;
  /** Unset: the one in the settings, or else the usual one. */
  port: number | undefined;
  /** Unset for a server that is started on demand, which stays on loopback whatever the config says. */
  serve?: ServeFlags;
  config: string | undefined;
  idleExitMs: number | undefined;
  /** With this it serves nobody: it fills the data directory from the backup on its stdin, and ends. */
  restore?: RestoreTask;
}

/** A server that is ready to be run. Its data directory is locked, and its jailer is up. */
export interface Launch {
  /** In place of this process. */
  inForeground(): void;
  inBackground(): ChildProcess;
  /** With pipes for stdin and stdout. The data directory stays locked until this process has ended too. */
  asHelper(): ChildProcess;
}

/** Registers the CLI's key and STOCKADE_API_KEY as admin keys. The server is told only their hashes. */
function operatorKeyHashes(instance: string, dataDir: string): string[] {
  const given = givenAdminKey();
  const saved = savedLogins().find((login) => login.instance === instance)?.adminKey;
  const adminKey = saved ?? given ?? newApiKey();
  if (!saved) saveLogin({ instance, dataDir, adminKey });
  return [...new Set([adminKey, given ?? adminKey])].map(sha256);
}

/** When root starts the server, it gives the state to the server's account, and a path to it that the account can reach. */
async function dropRoot(
  state: string,
  reachable: string,
  { uid, gid }: { uid: number; gid: number },
): Promise<string[]> {
  const stats = fs.lstatSync(state);
  if (!stats.isDirectory() || (stats.uid !== 0 && stats.uid !== uid)) {
    throw new StockadeError('denied', `${state} is a link, or belongs to another user`, {
      hint: 'Start the server as that user, or use another --data-dir.',
    });
  }
  if (stats.uid === 0) await hostCommand(['chown', '-R', '--no-dereference', `${uid}:${gid}`, state]);
  return [
    ...[
      'unshare',
      '--mount',
      '--propagation=slave',
      'sh',
      '-c',
      'mount --bind "$1" "$2" && shift 2 && exec "$@"',
      'sh',
      state,
      reachable,
    ],
    ...['setpriv', `--reuid=${uid}`, `--regid=${gid}`, '--clear-groups', '--inh-caps=-all', '--bounding-set=-all'],
  ];
}

function lockDataDir(path: string): { dataDir: string; held: number | undefined } {
  try {
    fs.mkdirSync(dataDirPaths(path).state, { recursive: true, mode: 0o700 });
    fs.accessSync(dataDirPaths(path).state, fs.constants.W_OK);
    const dataDir = fs.realpathSync(path);
    return { dataDir, held: tryLock(dataDirPaths(dataDir).lock) };
  } catch (error) {
    throw new StockadeError('invalid_argument', `Cannot use ${path} as the data directory (${errnoOf(error)})`, {
      hint: 'Name one that you own with --data-dir.',
    });
  }
}

/** Undefined if another server has the data directory, or is starting on it. */
export async function prepareLaunch(options: LaunchOptions): Promise<Launch | undefined> {
  const file = configFile(options.config);
  const stamp = configStamp(file.path);
  const namedFiles: string[] = [];
  const config = loadConfig(file.path, { ...file, onRead: (path) => namedFiles.push(path) });
  if (config.cluster) {
    throw new StockadeError(
      'invalid_argument',
      `${file.path} has a "cluster" section, and this server is for one machine`,
      {
        hint: 'Run "stockade replica" with it, or call the cluster by setting STOCKADE_API_URL and STOCKADE_API_KEY.',
      },
    );
  }
  config.serve = options.serve ? settleServing(config.serve, options.serve) : {};
  const port = options.port ?? config.serve.listen?.port ?? DEFAULT_API_PORT;
  givenAdminKey();
  const { dataDir, held } = lockDataDir(options.dataDir);
  if (held === undefined) return undefined;
  const { restore } = options;
  if (restore) await markUnfinished(dataDir);
  else {
    requireFinished(dataDir);
    rememberConfigFile(dataDir, file);
  }
  const uid = process.getuid?.();
  const instance = sha256(`${uid} ${dataDir}`).slice(0, 12);
  const paths = dataDirPaths(dataDir);
  const hostDirectories = hostDirectoriesOf(config.volumes);
  const privatePaths = [dataDir, resolve(options.dataDir), file.path, ...namedFiles, ...userPaths()];
  const { programDir, account } = await asRoot({ instance, uid: uid || undefined, hostDirectories, privatePaths });
  const stateDir = account ? instancePaths(instance).state : paths.state;
  const settings: ServerSettings & { restore?: RestoreTask } = {
    ...{ instance, stateDir, config, port, restore, idleExitMs: options.idleExitMs },
    configStamp: stamp,
    operatorKeyHashes: restore ? [] : operatorKeyHashes(instance, dataDir),
    seam: process.env.STOCKADE_SEAM === 'socket' ? 'socket' : 'direct',
    testDatabaseUrl: process.env.STOCKADE_TEST_DATABASE_URL,
  };
  const input = memoryFile(JSON.stringify(settings));
  // With no new privileges, a server that has been taken over cannot run sudo or any other setuid program.
  const prefix = [...(account ? await dropRoot(paths.state, stateDir, account) : ['setpriv']), '--no-new-privs'];
  const command = (inputFd: number): string[] => [
    ...prefix,
    nodeOf(programDir),
    `${programDir}/server.mjs`,
    String(inputFd),
  ];
  // Each lookup of a name takes a thread, and a few slow ones must not hold up those of other sandboxes.
  const env = { PATH: SYSTEM_PATH, UV_THREADPOOL_SIZE: '32', STOCKADE_CALLED_AS: programName() };
  const start = (stdio: (IOType | number)[]): ChildProcess => {
    const [program, ...args] = command(3);
    return spawn(program as string, args, { cwd: '/', env, detached: true, stdio: [...stdio, input, held] });
  };
  return {
    asHelper: () => start(['pipe', 'pipe', 'inherit']),
    inForeground() {
      process.chdir('/');
      become(command(input), env, [input, held]);
    },
    inBackground() {
      const log = fs.openSync(paths.log, 'w', 0o600);
      const child = start(['ignore', log, log]);
      for (const fd of [log, input, held]) fs.closeSync(fd);
      child.unref();
      return child;
    },
  };
}
