import type { z } from 'zod';
import { KiB, MiB } from '../core/units.ts';
import type { InterpreterRequests } from './interpreter-calls.ts';
import type { REPLIES } from './replies.ts';
import type { VolumeRequests } from './volume-calls.ts';

/**
 * The channel is an HTTP/2 session in which the host opens one stream for each call. The host sends a `message` frame
 * with the request, then any input, closed by `done`. The agent sends `message` and byte frames, then `done` with the
 * result, or `error`. The host ends its half of the stream only to say that it has stopped listening.
 *
 * Streams with another path than `/` are for the network: see `PATHS`.
 *
 * Agents outlive the servers that started them, so this is a stored format: change it by adding, or raise the version.
 */
export const CHANNEL_VERSION = 1;

export const PATHS = {
  /** Lasts as long as the session. The agent sends `Announcement` frames, and the host `Directive` frames. */
  gate: '/gate',
  /** With an announced id after it: the raw bytes of that outbound connection. */
  take: '/take/',
  /** With a port after it: the raw bytes of a new connection to it. Any status but 200 says that it is closed. */
  port: '/port/',
} as const;

/** A program is looking `host` up or, with a port, has connected to it. */
export interface Announcement {
  id: number;
  host: string;
  port?: number;
}

export type Directive =
  /** For a lookup. A connection is told only if it is not allowed, and will not be taken. */
  | { id: number; allowed: boolean }
  /** The host is through with this HTTP/2 stream. It does not reset it, since servers hang up on clients that often do. */
  | { stream: number; abort: boolean };

/** Raw streams of one sandbox, in each direction. */
export const MAX_OUTBOUND = 512;
export const MAX_INBOUND = 256;

/** What makes the sandbox's programs work with its policy. */
export interface GuestSettings {
  env: Record<string, string>;
  files: Record<string, string>;
  /** PEM: a CA to trust. */
  authority?: string;
  /** PEM: a CA for the image's Chromium alone, to which the gate explains a denied page under any policy. */
  browserAuthority?: string;
}

export const HTTP2_SETTINGS = { initialWindowSize: 512 * KiB, maxFrameSize: 256 * KiB, enablePush: false };
export const SESSION_WINDOW_BYTES = 8 * MiB;
export const MAX_REQUEST_BYTES = 5 * MiB;
export const MAX_REPLY_BYTES = MiB;

/** From year 1 to 9999, which is all that protobuf's time can hold. */
export const EARLIEST_MS = -62_135_596_800_000;
export const LATEST_MS = 253_402_300_799_000;

export type ProcessSelector = { pid: number } | { tag: string };

export interface TerminalSize {
  cols: number;
  rows: number;
}

export interface CommandConfig {
  cmd: string;
  args: string[];
  envs: Record<string, string>;
  cwd?: string;
}

/** `~` and relative paths start at the user's home. */
interface AtPath {
  user: string;
  path: string;
}

export interface WatchRequest extends AtPath {
  recursive: boolean;
  includeEntry: boolean;
}

export interface ArchiveLimits {
  /** Of content once it is unpacked. Holes do not count, and each entry counts a little. */
  maxBytes: number;
  maxEntries?: number;
}

/** Which files a COPY or ADD takes. */
export interface CopySources {
  /** Paths, with Docker's wildcards. */
  sources: string[];
  /** Each file keeps its source's directories below the destination. */
  parents?: boolean;
  exclude?: string[];
}

export interface CopyRequest extends CopySources, ArchiveLimits {
  /** The destination, and every link on the way to a file, is read as if this were the root. */
  root?: string;
  /** Absolute. It is a directory if it ends in a slash, or is one already. */
  destination: string;
  /** `user[:group]`, by name or number. Without either owner, files keep the ids that the archive gives. */
  owner?: string;
  /** Stands in for `owner`, except inside a tar that is unpacked. */
  defaultOwner?: string;
  /** Octal or symbolic. */
  mode?: string;
  /** A source that is itself a tar is unpacked into the destination. */
  unpack?: boolean;
  /** E2B's clients match wildcards themselves, and all below a source's fixed part is copied. */
  dialect?: 'docker' | 'e2b';
  /** The input is this one file, and not a tar. */
  single?: { name: string; mode: number; mtimeMs?: number };
}

/** `oci` marks deletions by names that start with `.wh.`. `own` marks them as an overlay does, and reserves no name. */
export type LayerFormat = 'oci' | 'own';

export interface Requests extends VolumeRequests, InterpreterRequests {
  hello: object;
  /** Again after a restore. Another `id` than before makes the guest a copy. */
  bind: { env: Record<string, string>; id?: string };
  /** Starts these of the services that `hello` named, and answers when they are ready. */
  warm: { services: string[] };
  /** Before a checkpoint. */
  settle: object;
  /** After one: in a copy, or in the original that runs on. `entropy` is in base64. */
  revive: { nowMs: number; entropy: string; restored: boolean };
  configure: GuestSettings;
  env: object;
  start: {
    user: string;
    config: CommandConfig;
    stdin: boolean;
    pty?: TerminalSize;
    tag?: string;
    timeoutMs?: number;
    /** For one command of a sandbox: its latest output and its end are kept for whoever attaches. */
    kept?: true;
  };
  /** `from` is how many bytes of a kept command's output the host has. */
  attach: { process: ProcessSelector; from?: number };
  processes: object;
  input: { process: ProcessSelector; to: 'stdin' | 'pty' };
  closeStdin: { process: ProcessSelector };
  signal: { process: ProcessSelector; signal: 'SIGKILL' | 'SIGTERM' | 'SIGINT' | 'SIGHUP' | 'SIGCONT' };
  resize: { process: ProcessSelector; size: TerminalSize };
  stat: AtPath;
  list: AtPath & { depth: number };
  makeDir: AtPath;
  move: AtPath & { destination: string };
  remove: AtPath;
  /** A range is as in HTTP: `last` is inclusive, and a negative `first` counts from the end. */
  read: AtPath & { range?: { first: number; last?: number } };
  write: AtPath & { metadata: Record<string, string> };
  watch: WatchRequest;
  createWatcher: WatchRequest;
  watcherEvents: { watcherId: string };
  removeWatcher: { watcherId: string };
  packTree: AtPath;
  /** If `path` is a directory and `name` is given, the tree goes inside it under that name. */
  unpackTree: AtPath & { name?: string };
  /**
   * The input is a tar, compressed or not. A failure leaves `root` half changed. With `digestChecked` the sender fails
   * the input unless it is whole, so it may lack its end mark, as the layers of some tools do.
   */
  applyArchive: { root: string; format: LayerFormat; digestChecked?: boolean } & ArchiveLimits;
  /** Gives a raw layer, base or volume in the `own` format. */
  packLayer: { root: string };
  /** Gives the input for a `copyArchive` with the same sources. */
  packPaths: CopySources;
  copyArchive: CopyRequest;
  /** `skipUser` leaves uid 1000 and the name `user` free for a build's own steps. */
  prepareImage: { skipUser?: boolean; defaultUser?: string; workdir?: string };
  ensureUser: { user: string; create?: boolean; sudo?: boolean };
  /** Only the directories that it makes get the owner. */
  ensureDirectory: { path: string; owner?: string };
  /** Takes back the files that `configure` wrote, so that a layer does not hold them. */
  unconfigure: object;
  reconfigure: object;
}

export type Operation = keyof Requests;
export type Message<O extends Operation> = z.infer<(typeof REPLIES)[O]['message']>;
export type Result<O extends Operation> = z.infer<(typeof REPLIES)[O]['result']>;
export type FileEntry = Result<'stat'>;
export type FileEvent = Message<'watcherEvents'>;
export type Unpacked = Result<'applyArchive'>;
export type CommandExit = Result<'start'>;
