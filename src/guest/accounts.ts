import { readFileSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { StockadeError } from '../core/errors.ts';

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

  find(name: string): Account {
    const row = this.#passwd.rows().find((fields) => fields[0] === name && fields.length >= 7);
    if (!row) throw new StockadeError('unauthenticated', `invalid username: '${name}'`);
    const gid = Number(row[3]);
    const memberships = this.#group.rows().filter((fields) => fields[3]?.split(',').includes(name));
    const groups = [...new Set([gid, ...memberships.map((fields) => Number(fields[2]))])];
    return { name, uid: Number(row[2]), gid, groups, home: row[5] || '/', shell: row[6] || '/bin/sh' };
  }

  userName(uid: number): string {
    return nameOf(this.#passwd, uid);
  }

  groupName(gid: number): string {
    return nameOf(this.#group, gid);
  }
}

function nameOf(table: Table, id: number): string {
  return table.rows().find((fields) => fields[2] === String(id))?.[0] ?? String(id);
}

export function resolvePath({ home }: Account, path: string): string {
  return resolve(home, path.replace(/^~(\/+|$)/, ''));
}
