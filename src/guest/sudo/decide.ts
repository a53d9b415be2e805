import { hostname } from 'node:os';
import { basename, resolve } from 'node:path';
import { StockadeError } from '../../core/errors.ts';
import type { Account, Accounts } from '../accounts.ts';
import { isType, onPath } from '../programs.ts';
import type { Program } from '../spawn.ffi.ts';
import { environmentOf } from './environment.ts';
import type { Caller, Outcome, SudoRequest } from './messages.ffi.ts';
import { misuse, type Options, parseOptions, USAGE } from './options.ts';
import { type Grant, type Names, Sudoers } from './sudoers.ts';

export type Launch = Program & { umask: number };

const refusal = (why: string): StockadeError => new StockadeError('denied', why);

/** What comes of a call: a program to start, or an answer. A refusal is thrown. */
export function decide(request: SudoRequest, ids: Caller, accounts: Accounts, lines: string[]): Launch | Outcome {
  const options = parseOptions(request.args);
  const { flags } = options;
  const wantsShell = flags.has('login') || flags.has('shell');
  const hasCommand = wantsShell || options.command.length > 0;
  if (flags.has('help')) return { code: 0, stdout: `${USAGE}\n` };
  if (flags.has('version')) return { code: 0, stdout: "Stockade's sudo for gVisor\n" };
  const isQuestion = flags.has('list') || flags.has('validate');
  if (!hasCommand && !isQuestion) {
    if (flags.has('reset-timestamp') || flags.has('remove-timestamp')) return { code: 0 };
    throw misuse('no command was given');
  }
  if (hasCommand && flags.has('validate')) throw misuse('--validate takes no command');

  const caller = { ...userOf(accounts, `#${ids.uid}`), gid: ids.gid };
  const sudoers = new Sudoers(lines, namesOf(accounts, caller), hostname());
  const allowed = (grant: Grant | undefined, what: string): Grant => {
    if (!grant) throw refusal(`sudoers does not allow ${caller.name} to ${what}`);
    if (grant.needsPassword && caller.uid !== 0)
      throw refusal('a password is required, and under gVisor none can be given');
    return grant;
  };
  if (!hasCommand) {
    allowed(sudoers.grant(), 'use sudo');
    const rules = sudoers.rules.map((rule) => `    ${rule.replace(/^\((\w+):(\w+)\)/, '($1 : $2)')}\n`).join('');
    const stdout = `User ${caller.name} may run the following commands on ${hostname()}:\n${rules}`;
    return flags.has('list') ? { code: 0, stdout } : { code: 0 };
  }

  const onlyGroup = options.user === undefined && options.group !== undefined;
  const user = userOf(accounts, options.user ?? (onlyGroup ? `#${caller.uid}` : '#0'));
  const gid = options.group === undefined ? user.gid : groupOf(accounts, options.group);
  const target = { ...user, gid, groups: [...new Set([gid, ...user.groups])] };
  const shell = flags.has('login') ? target.shell : request.env.SHELL || caller.shell;
  const [name = '', ...args] = wantsShell ? [shell, ...forShell(options)] : options.command;
  const path = sudoers.settings.securePath ?? request.env.PATH ?? '';
  const file = name.includes('/') ? resolve(request.cwd, name) : (onPath(name, path, request.cwd) ?? name);
  const commandLine = [file, ...args].join(' ');

  const group = user.groups.includes(gid) ? undefined : [accounts.groupName(gid), `#${gid}`];
  const wish = { user: namesOf(accounts, user), group, onlyGroup, file, args };
  const { maySetVariables } = allowed(sudoers.grant(wish), `run ${file} as ${target.name}`);
  if (!file.startsWith('/') || !isType(file, 'isFile')) throw refusal(`${name}: command not found`);
  if (!maySetVariables && (flags.has('preserve-env') || options.preserved.length + options.variables.size > 0))
    throw refusal(`sudoers does not allow ${caller.name} to set or preserve variables`);
  if (flags.has('list')) return { code: 0, stdout: `${commandLine}\n` };

  const env = environmentOf(request.env, options, sudoers.settings, { caller, target, commandLine });
  const login = [`-${basename(name)}`, ...(basename(name) === 'bash' ? ['--login'] : [])];
  return {
    file,
    argv: [...(flags.has('login') ? login : [name]), ...args],
    env: Object.entries(env).map(([variable, value]) => `${variable}=${value}`),
    cwd: flags.has('login') && isType(target.home, 'isDirectory') ? target.home : request.cwd,
    account: target,
    umask: (request.umask | 0o022) & 0o777,
  };
}

/** As with the real one, only variables are left for the shell to expand. */
function forShell({ command }: Options): string[] {
  const words = command.map((word) => word.replace(/[^\w$-]/gu, '\\$&'));
  return words.length > 0 ? ['-c', words.join(' ')] : [];
}

function userOf(accounts: Accounts, text: string): Account {
  const name = /^#\d+$/.test(text) ? accounts.userName(Number(text.slice(1))) : text;
  if (!accounts.hasUser(name)) throw refusal(`unknown user ${text}`);
  return accounts.find(name);
}

function groupOf(accounts: Accounts, text: string): number {
  const name = /^#\d+$/.test(text) ? accounts.groupName(Number(text.slice(1))) : text;
  if (!accounts.hasGroup(name)) throw refusal(`unknown group ${text}`);
  return accounts.find(`0:${name}`).gid;
}

function namesOf(accounts: Accounts, { name, uid, groups }: Account): Names {
  return [name, `#${uid}`, ...groups.flatMap((gid) => [`%${accounts.groupName(gid)}`, `%#${gid}`])];
}
