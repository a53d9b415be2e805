import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { StockadeError } from '../core/errors.ts';
import { GUEST_USER } from '../core/host-paths.ts';
import type { Owner } from '../core/tree-unpack.ts';

export const MAX_ID = 65_535;

/** These exist even in a root with no /etc, each with a group of its name and number. */
const ASSUMED = [
  ['root', '', '0', '0', '', '/root'],
  [GUEST_USER.name, '', String(GUEST_USER.uid), String(GUEST_USER.gid), '', GUEST_USER.home],
];

export interface Account {
  name: string;
  uid: number;
  gid: number;
  groups: number[];
  home: string;
  shell: string;
}

/** A colon-separated file that is parsed again only when it has changed. */
class Table {
  readonly #path: string;
  #stamp = '';
  #rows: string[][] = [];

  constructor(path: string) {
    this.#path = path;
  }

  rows(): string[][] {
    const stats = statSync(this.#path, { throwIfNoEntry: false });
    const stamp = `${stats?.ino} ${stats?.ctimeMs} ${stats?.size}`;
    if (stamp !== this.#stamp) {
      this.#rows = (stats?.isFile() ? readFileSync(this.#path, 'utf8') : '').split('\n').map((line) => line.split(':'));
      this.#stamp = stamp;
    }
    return this.#rows;
  }
}

/** The image's users. The files are read directly, since the agent's libc is the host's and cannot load the image's modules. */
export class Accounts {
  readonly #passwd = new Table('/etc/passwd');
  readonly #group = new Table('/etc/group');

  /** Reads `user[:group]`, by name or number, as Docker does. A number needs no entry. */
  find(text: string): Account {
    const [user = '', group] = text.split(/:(.*)/s);
    const rows = [...this.#passwd.rows().filter((fields) => fields.length >= 7), ...ASSUMED];
    const uid = idIn(user);
    const row = rows.find((fields) => fields[0] === user) ?? rows.find((fields) => fields[2] === String(uid));
    if (!row && uid === undefined) throw new StockadeError('unauthenticated', `invalid username: '${user}'`);
    const name = row?.[0] ?? user;
    const account = { name, uid: Number(row?.[2] ?? uid), home: row?.[5] || '/', shell: row?.[6] || '/bin/sh' };
    // An agent that is not root has only its own ids to give, whatever the image says.
    if (process.geteuid?.() !== 0) return { ...account, uid: GUEST_USER.uid, gid: GUEST_USER.gid, groups: [] };
    const gid = group ? this.#groupId(group) : Number(row?.[3] ?? 0);
    if (!(account.uid <= MAX_ID && gid <= MAX_ID)) {
      throw new StockadeError(
        'invalid_argument',
        `The user '${text}' has an id over ${MAX_ID}, the highest in a sandbox`,
      );
    }
    const memberships = group ? [] : this.#group.rows().filter((fields) => fields[3]?.split(',').includes(name));
    const others = memberships.map((fields) => Number(fields[2])).filter((id) => id <= MAX_ID);
    return { ...account, gid, groups: [...new Set([gid, ...others])] };
  }

  /** As `--chown` reads it: a number with no group stands for both ids. */
  owner(text: string): Owner {
    try {
      const { uid, gid } = this.find(idIn(text) === undefined ? text : `${text}:${text}`);
      return { uid, gid };
    } catch (error) {
      if (!(error instanceof StockadeError) || error.code !== 'unauthenticated') throw error;
      throw new StockadeError('invalid_argument', `The image has no user or group for the owner '${text}'`, {
        hint: 'Add it in an earlier step, or give numbers.',
      });
    }
  }

  hasUser(name: string): boolean {
    return this.#passwd.rows().some((fields) => fields.length >= 7 && fields[0] === name);
  }

  hasGroup(name: string): boolean {
    return this.#group.rows().some((fields) => fields.length >= 3 && fields[0] === name);
  }

  userName(uid: number): string {
    return nameOf(this.#passwd, uid);
  }

  groupName(gid: number): string {
    return nameOf(this.#group, gid);
  }

  #groupId(group: string): number {
    const id = [...this.#group.rows(), ...ASSUMED].find((fields) => fields[0] === group)?.[2] ?? idIn(group);
    if (id === undefined) throw new StockadeError('unauthenticated', `invalid group: '${group}'`);
    return Number(id);
  }
}

const idIn = (text: string): number | undefined => (/^\d+$/.test(text) ? Number(text) : undefined);

function nameOf(table: Table, id: number): string {
  return table.rows().find((fields) => fields[2] === String(id))?.[0] ?? String(id);
}

export function resolvePath({ home }: Account, path: string): string {
  return resolve(home, path.replace(/^~(\/+|$)/, ''));
}
