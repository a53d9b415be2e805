import { statSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import type { ProcessSelector, Requests } from '../channel/protocol.ts';
import { type ErrorCode, errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { KiB } from '../core/units.ts';
import { type Account, type Accounts, resolvePath } from './accounts.ts';
import { Backlog } from './backlog.ts';
import { Command } from './command.ts';
import type { Marks } from './platform.ts';
import { FIRST_MARK, ProcessTree } from './process-tree.ts';
import { reap, type Spawned, Spawner, type SpawnRequest } from './spawn.ffi.ts';

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
/** Each stands in for those before it. */
const SHELLS = ['/bin/bash', '/bin/sh'];

/** For this long after its end, a client that attaches still learns how a command ended. */
const REMEMBER_MS = 30_000;
const MAX_REMEMBERED = 256;
const MAX_TREES = 4096;

const SPAWN_FAILURES: Record<string, [ErrorCode, string]> = {
  ENOENT: ['command_not_found', 'it, or its interpreter, does not exist in the sandbox'],
  EACCES: ['not_executable', 'permission denied'],
  EPERM: ['not_executable', 'its file asks for a capability that a sandbox lacks. Remove that with setcap -r'],
  ENOEXEC: ['not_executable', 'it is neither a program nor a script that starts with #!'],
  E2BIG: [
    'invalid_argument',
    'Linux allows 128KiB in one argument or variable, and 2MiB in all. Put the text in a file',
  ],
  EAGAIN: ['exhausted', "the sandbox's process limit was reached. Kill a command first"],
  ENOMEM: ['exhausted', "the sandbox's memory limit was reached. Kill a command first"],
  ENOSPC: ['exhausted', 'the sandbox has 64 terminals open, which is the limit'],
};

/** The commands that the API has started. */
export class Commands {
  /** The sandbox's own variables. */
  env: Record<string, string> = {};
  /** Those that its policy needs. The sandbox's own win. */
  defaults: Record<string, string> = {};
  readonly #accounts: Accounts;
  readonly #marks: Marks;
  readonly #spawner = new Spawner();
  readonly #scratch = Buffer.allocUnsafeSlow(64 * KiB);
  readonly #running = new Map<number, Command>();
  readonly #recent = new Map<number, { command: Command; expiry: NodeJS.Timeout }>();
  /** By pid, kept long after the end, so that what a command left behind can still be killed through it. */
  readonly #trees = new Map<number, ProcessTree>();
  /** The one whose end is never forgotten. */
  #kept: Command | undefined;
  #nextMark = FIRST_MARK;

  constructor(accounts: Accounts, marks: Marks) {
    this.#marks = marks;
    this.#accounts = accounts;
    process.on('SIGCHLD', () => {
      for (const { pid, ...status } of reap()) this.#exited(pid, status);
    });
  }

  /** Begins the sandbox's life. What warmed the agent up before is forgotten. */
  bind(env: Record<string, string>): void {
    this.env = env;
    for (const pid of this.#recent.keys()) this.#forget(pid);
  }

  async start({ user, config, stdin, pty, tag, timeoutMs, kept }: Requests['start']): Promise<Command> {
    const account = this.#accounts.find(user);
    const cwd = workingDirectory(account, config.cwd);
    const identity = { HOME: account.home, USER: account.name, LOGNAME: account.name, SHELL: account.shell };
    const env = { PATH: DEFAULT_PATH, LANG: 'C.UTF-8', ...identity, ...this.defaults, ...this.env, ...config.envs };
    const mark = this.#nextMark--;
    const program = SHELLS.includes(config.cmd) ? findShell(config.cmd, env.PATH, cwd) : config.cmd;
    const request = {
      file: findProgram(program, env.PATH, cwd),
      argv: [program, ...config.args],
      env: Object.entries(env).map(([name, value]) => `${name}=${value}`),
      ...{ cwd, account, stdin, pty },
    };
    let spawned: Spawned;
    try {
      this.#marks.set(mark);
      spawned = this.#spawner.spawn(request);
    } catch (error) {
      throw await spawnFailure(error, request);
    }
    const tree = new ProcessTree(this.#marks, mark);
    const details = { config, tag, tree, timeoutMs, isTerminal: pty !== undefined, backlog: kept && new Backlog() };
    const command = new Command(spawned, { ...details, scratch: this.#scratch });
    this.#running.set(command.pid, command);
    if (kept) this.#kept = command;
    this.#trees.delete(command.pid);
    this.#trees.set(command.pid, tree);
    if (this.#trees.size > MAX_TREES) this.#trees.delete(this.#trees.keys().next().value as number);
    return command;
  }

  running(): Command[] {
    return [...this.#running.values()];
  }

  find(selector: ProcessSelector, { orEnded = false } = {}): Command {
    const ended = orEnded ? [...this.#recent.values()].map(({ command }) => command).reverse() : [];
    const kept = orEnded && this.#kept ? [this.#kept] : [];
    const found = [...this.running(), ...ended, ...kept].find(matching(selector));
    if (!found) throw notFound(selector);
    return found;
  }

  /** After SIGKILL it waits for the end, so that the caller's next look finds the command gone. */
  async signal(selector: ProcessSelector, signal: NodeJS.Signals): Promise<void> {
    const command = this.running().find(matching(selector));
    const tree = 'pid' in selector ? this.#trees.get(selector.pid) : undefined;
    const reached = (command ?? tree)?.signal(signal);
    if (!reached) throw notFound(selector);
    if (signal === 'SIGKILL') await command?.ended;
  }

  #exited(pid: number, status: { code?: number; signal?: number }): void {
    const command = this.#running.get(pid);
    if (!command) return;
    this.#running.delete(pid);
    command.exited(status);
    this.#forget(pid);
    if (this.#recent.size === MAX_REMEMBERED) this.#forget(this.#recent.keys().next().value as number);
    this.#recent.set(pid, { command, expiry: setTimeout(() => this.#forget(pid), REMEMBER_MS) });
  }

  #forget(pid: number): void {
    clearTimeout(this.#recent.get(pid)?.expiry);
    this.#recent.delete(pid);
  }
}

function matching(selector: ProcessSelector): (command: Command) => boolean {
  return (command) => ('pid' in selector ? command.pid === selector.pid : command.details.tag === selector.tag);
}

function notFound(selector: ProcessSelector): StockadeError {
  const which = 'pid' in selector ? `pid ${selector.pid}` : `tag ${selector.tag}`;
  return new StockadeError('not_found', `process with ${which} not found`);
}

function isType(path: string, test: 'isFile' | 'isDirectory'): boolean {
  return tolerating(['ENOTDIR', 'EACCES', 'ELOOP'], () => statSync(path, { throwIfNoEntry: false })?.[test]()) ?? false;
}

/** An account such as `nobody` has a home that does not exist. */
function workingDirectory(account: Account, wanted: string | undefined): string {
  const cwd = resolvePath(account, wanted ?? '');
  if (isType(cwd, 'isDirectory')) return cwd;
  if (!wanted) return '/';
  throw new StockadeError('invalid_argument', `cwd '${cwd}' does not exist`);
}

function onPath(name: string, path: string, cwd: string): string | undefined {
  const found = path.split(':').find((dir) => isType(resolve(cwd, dir, name), 'isFile'));
  return found === undefined ? undefined : resolve(cwd, found, name);
}

function findProgram(name: string, path: string, cwd: string): string {
  const found = name.includes('/') ? name : onPath(name, path, cwd);
  if (found === undefined) throw new StockadeError('command_not_found', `${name}: command not found in the sandbox`);
  return found;
}

/** E2B's clients name /bin/bash for every command, whatever the image has. */
function findShell(wanted: string, path: string, cwd: string): string {
  for (const shell of SHELLS.slice(SHELLS.indexOf(wanted))) {
    const found = isType(shell, 'isFile') ? shell : onPath(basename(shell), path, cwd);
    if (found) return found;
  }
  throw new StockadeError('command_not_found', 'The image has no shell: there is no /bin/sh, and no sh on its PATH', {
    hint: 'Add one, such as busybox, or run a program directly.',
  });
}

async function spawnFailure(error: unknown, { file, argv, cwd }: SpawnRequest): Promise<unknown> {
  const errno = errnoOf(error) ?? '';
  const failure = SPAWN_FAILURES[errno];
  if (!failure) return error;
  const path = resolve(cwd, file);
  const isPuzzling = ['ENOENT', 'ENOEXEC'].includes(errno) && isType(path, 'isFile');
  const why = isPuzzling ? (await import('./images/image-calls.ts')).whyUnstartable(path) : undefined;
  return new StockadeError(failure[0], `Cannot start ${argv[0]}: ${why ?? failure[1]}`);
}
