import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { GUEST_USER, type HostDirectories, hostPaths } from '../core/host-paths.ts';
import { FIRST_ID } from './id-ranges.ts';
import { MOUNT_ATTR, openIdMapped } from './mounts.ffi.ts';
import { IDS_PER_RANGE, openUserNamespace } from './process.ffi.ts';

export interface HostDirectoryRequest {
  name: string;
  readOnly: boolean;
  /** The first id of the slot's range. */
  idBase: number;
}

type Declared = HostDirectories[string];

/** On the host, what a guest makes as anyone but `user` belongs to an id from here on, which no account has. */
const STRANGERS = FIRST_ID - IDS_PER_RANGE;

const identityOf = ({ dev, ino }: fs.BigIntStats): string => `${dev}:${ino}`;

function refusal(name: string, why: string, hint: string): StockadeError {
  return new StockadeError('denied', `The host directory "${name}" cannot be a volume: ${why}`, { hint });
}

/** The guest's `user` is the owner. The host's other accounts have no id inside, so the kernel lets nobody there change their files. */
function idMap(owner: number, user: number, idBase: number): string {
  const after = user + 1;
  const spans = [
    [STRANGERS, idBase, user],
    [owner, idBase + user, 1],
    [STRANGERS + after, idBase + after, IDS_PER_RANGE - after],
  ];
  return spans.map((span) => span.join(' ')).join('\n');
}

/**
 * A read-only mount does not stop a connection to a socket, or a write to a pipe. A file whose group has no id does,
 * so this maps no group that any file has.
 */
const noGroups = (idBase: number): string => `${STRANGERS - 1} ${idBase + IDS_PER_RANGE - 1} 1`;

/** The jailer has no network. Its parent, like the root step's, is in the host's namespace. */
function socketIn(path: string): string | undefined {
  const table = tolerating(['ENOENT'], () => fs.readFileSync(`/proc/${process.ppid}/net/unix`, 'utf8')) ?? '';
  const bound = [...table.matchAll(/^\S+(?: +\S+){6} (\/.*)$/gm)].map(([, socket]) => socket as string);
  return bound.find((socket) => socket.startsWith(`${path}/`));
}

function requireWritable(name: string, path: string, { uid, gid }: fs.Stats): void {
  if (uid === 0 || gid === 0) {
    const hint = `Make it read-only, or give it to an ordinary account: chown -R NAME: ${path}`;
    throw refusal(name, `it is writable, and its ${uid === 0 ? 'owner' : 'group'} is root`, hint);
  }
  const socket = socketIn(path);
  if (socket)
    throw refusal(name, `a sandbox could connect to ${socket}`, 'Make it read-only, or move that socket elsewhere.');
}

function openDirectory(name: string, { path, identity }: Declared): number {
  let directory: number;
  try {
    directory = fs.openSync(path, fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
  } catch (error) {
    const why = `${path} is not a directory that can be opened (${errnoOf(error)})`;
    throw refusal(name, why, 'Make it, or take it out of volumes.host.');
  }
  const real = fs.readlinkSync(`/proc/self/fd/${directory}`);
  if (real === path && identityOf(fs.fstatSync(directory, { bigint: true })) === identity) return directory;
  fs.closeSync(directory);
  if (real !== path) throw refusal(name, `${path} goes through a link`, 'Declare the place that it leads to.');
  throw refusal(name, `${path} has been replaced since the server started`, 'If that was meant, restart the server.');
}

/** Gives a descriptor of a mount that is attached nowhere yet. The caller attaches it, and closes the descriptor. */
export function openHostDirectory(all: HostDirectories, { name, readOnly, idBase }: HostDirectoryRequest): number {
  const declared = Object.hasOwn(all, name) ? all[name] : undefined;
  if (!declared) throw new StockadeError('not_found', `The host directory "${name}" is not declared`);
  if (!readOnly && !declared.writable) throw new StockadeError('denied', `The host directory "${name}" is read-only`);
  const directory = openDirectory(name, declared);
  let userNamespace: number | undefined;
  try {
    const stats = fs.fstatSync(directory);
    if (!readOnly) requireWritable(name, declared.path, stats);
    const gids = readOnly ? noGroups(idBase) : idMap(stats.gid, GUEST_USER.gid, idBase);
    userNamespace = openUserNamespace(idBase, idMap(stats.uid, GUEST_USER.uid, idBase), gids);
    const namespace = userNamespace;
    const flags = MOUNT_ATTR.NOSUID | MOUNT_ATTR.NODEV | (readOnly ? MOUNT_ATTR.RDONLY : 0);
    const mount = tolerating(['EINVAL', 'EPERM'], () => openIdMapped(`/proc/self/fd/${directory}`, namespace, flags));
    if (mount !== undefined) return mount;
    const why = `the filesystem of ${declared.path} has no id-mapped mounts`;
    throw refusal(name, why, 'Put it on ext4, XFS or Btrfs, or copy it into a volume.');
  } finally {
    fs.closeSync(directory);
    if (userNamespace !== undefined) fs.closeSync(userNamespace);
  }
}

function identityAt(path: string): string | undefined {
  return tolerating(['ENOENT', 'ENOTDIR', 'EACCES'], () => identityOf(fs.statSync(path, { bigint: true })));
}

/** Whether `outer` is on the way to `path`, as it is written or as links lead, and under whatever name it is mounted. */
function holds(outer: string, path: string): boolean {
  const identity = identityAt(outer);
  const above = (at: string): string[] => (at === '/' ? [at] : [at, ...above(dirname(at))]);
  const reals = above(path).map((at) => tolerating(['ENOENT', 'ENOTDIR', 'EACCES'], () => fs.realpathSync(at)) ?? at);
  return identity !== undefined && reals.flatMap(above).some((at) => identityAt(at) === identity);
}

/**
 * For the root step. It refuses a directory through which a guest could read or change what governs it, tries each
 * mount once, and notes which directory each path names, so that no other can be put in its place.
 */
export function vetHostDirectories(all: HostDirectories, privatePaths: string[]): HostDirectories {
  const vetted = Object.entries(all).map(([name, { path, writable }]) => {
    // Root runs these at the next start.
    const programs = writable ? [dirname(import.meta.dirname), process.execPath] : [];
    const exposed = [hostPaths.lib, hostPaths.run, ...privatePaths, ...programs].find(
      (own) => holds(path, own) || holds(own, path),
    );
    if (exposed)
      throw refusal(name, `${path} overlaps ${exposed}, which is Stockade's own`, 'Declare another directory.');
    const declared = { path, writable, identity: identityAt(path) };
    fs.closeSync(openHostDirectory({ [name]: declared }, { name, readOnly: !writable, idBase: FIRST_ID }));
    return [name, declared] as const;
  });
  for (const [name, { path }] of vetted) {
    const [outer] = vetted.find(([, other]) => other.writable && other.path !== path && holds(other.path, path)) ?? [];
    const hint = 'Declare only one of them, or make the outer one read-only.';
    if (outer) throw refusal(name, `it is inside "${outer}", where a sandbox could put another in its place`, hint);
  }
  return Object.fromEntries(vetted);
}
