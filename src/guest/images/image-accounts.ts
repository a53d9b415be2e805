import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { StockadeError } from '../../core/errors.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import type { Owner } from '../../core/tree-unpack.ts';
import type { ImageFiles } from './image-files.ts';
import { readXattrs, setXattr } from './inodes.ffi.ts';
import { textOf } from './tar-entry.ts';
import { nameOf } from './tree.ts';

const [PASSWD, GROUP, SHADOW] = ['/etc/passwd', '/etc/group', '/etc/shadow'];
const SUDOERS = '/etc/sudoers.d/stockade';
const ID = 2;

type Row = string[];

/** Edits an image's accounts without `useradd`, which many images lack. */
export class ImageAccounts {
  readonly #files: ImageFiles;
  readonly #shell: string;

  constructor(files: ImageFiles, shell = '/bin/sh') {
    this.#files = files;
    this.#shell = shell;
  }

  ensureRoot(): void {
    if (!this.#find(PASSWD, 'root')) this.#add('root', { uid: 0, gid: 0 }, '/root');
  }

  /**
   * Volumes, and sandboxes with no root, count on `user` being 1000. Gives the uid that it had, if it had another to
   * itself. `shownName` is what uid 1000 is called, if the image has several names for it.
   */
  ensureGuestUser(shownName: string | undefined): string | undefined {
    const { name, uid, home } = GUEST_USER;
    const oldUid = this.#find(PASSWD, name)?.[ID];
    if (oldUid === undefined) this.#add(name, GUEST_USER, home);
    this.#makeHome(home, GUEST_USER);
    const rows = this.#rows(PASSWD);
    const moves = oldUid !== undefined && oldUid !== String(uid);
    const ownedAlone = moves && rows.filter((row) => row[ID] === oldUid).length === 1;
    (rows.find((row) => row[0] === name) as Row)[ID] = String(uid);
    const sharers = rows.filter((row) => row[ID] === String(uid));
    const first = sharers.find((row) => row[0] === shownName) ?? (sharers.find((row) => row[0] === name) as Row);
    const ordered = rows.filter((row) => row !== first);
    ordered.splice(rows.indexOf(sharers[0] as Row), 0, first);
    this.#save(PASSWD, ordered);
    if (ownedAlone) this.#handOver(Number(oldUid), uid);
    else if (moves) this.#files.own(this.#files.makeDirectory(home), GUEST_USER);
    return ownedAlone ? oldUid : undefined;
  }

  /** Adds a user with a group and a home of its own, unless the image has the name. */
  ensureUser(name: string): void {
    if (this.#find(PASSWD, name)) return;
    if (!/^[a-z_][\w.-]{0,31}$/i.test(name)) {
      throw new StockadeError('invalid_argument', `${JSON.stringify(name)} cannot be a user's name`, {
        hint: 'Use up to 32 letters, digits, dots, dashes and underscores.',
      });
    }
    const taken = new Set([...this.#rows(PASSWD), ...this.#rows(GROUP)].map((row) => Number(row[ID])));
    let uid = GUEST_USER.uid + 1;
    while (taken.has(uid)) uid++;
    this.#add(name, { uid, gid: Number(this.#find(GROUP, name)?.[ID] ?? uid) }, `/home/${name}`);
  }

  /** By uid, since sudo knows its caller by the first name that has that. It is in place if sudo is installed later. */
  allowSudo(uid: number): void {
    const rule = `#${uid} ALL=(ALL:ALL) NOPASSWD: ALL\n`;
    const rules = this.#files.read(SUDOERS) ?? '';
    if (!rules.includes(rule)) this.#files.write(SUDOERS, rules + rule, 0o440);
    this.#files.edit('/etc/sudoers', (text) =>
      /^[#@]includedir\s+\/etc\/sudoers\.d\b/m.test(text) ? text : `${text}\n#includedir /etc/sudoers.d\n`,
    );
  }

  #add(name: string, owner: Owner, home: string): void {
    const append = (path: string, row: (string | number)[]): void => {
      if (!this.#find(path, name)) this.#save(path, [...this.#rows(path), row.map(String)]);
    };
    // PAM refuses an account whose "x" points to no shadow entry.
    const hasShadow = this.#files.read(SHADOW) !== undefined;
    append(PASSWD, [name, hasShadow ? 'x' : '*', owner.uid, owner.gid, '', home, this.#shell]);
    append(GROUP, [name, 'x', owner.gid, '']);
    if (hasShadow) append(SHADOW, [name, '*', '', '', '', '', '', '', '']);
    this.#makeHome(home, owner);
  }

  #makeHome(home: string, owner: Owner): void {
    const files = this.#files;
    const existing = files.stat(home);
    files.makeDirectory(dirname(home));
    const real = files.makeDirectory(home, owner);
    // A build can have made it on the way to a working directory.
    if (existing?.uid === 0 && owner.uid !== 0) files.own(real, owner);
    if (existing || !files.stat('/etc/skel')?.isDirectory()) return;
    for (const raw of files.tree.children(files.tree.resolve('/etc/skel')).map(nameOf)) {
      const name = textOf(raw);
      // Debian's .bash_logout would clear the screen after every command that calls `exit`.
      const text = name === '.bash_logout' ? undefined : files.read(`/etc/skel/${name}`);
      if (text === undefined) continue;
      files.write(`${home}/${name}`, text);
      files.own(`${real}/${raw}`, owner);
    }
  }

  #handOver(oldUid: number, uid: number): void {
    const { tree } = this.#files;
    for (const { path, stats } of tree.walk('')) {
      if (Number(stats.uid) !== oldUid) continue;
      // A change of owner drops these.
      const capability = readXattrs(tree.at(path)).get('security.capability');
      fs.lchownSync(tree.at(path), uid, -1);
      if (capability !== undefined) setXattr(tree.at(path), 'security.capability', capability);
      if (stats.mode & 0o6000n) fs.chmodSync(tree.at(path), Number(stats.mode) & 0o7777);
    }
  }

  #rows(path: string): Row[] {
    const lines = (this.#files.read(path) ?? '').split('\n');
    return lines.filter((line) => line !== '').map((line) => line.split(':'));
  }

  #find(path: string, name: string): Row | undefined {
    return this.#rows(path).find((row) => row[0] === name);
  }

  #save(path: string, rows: Row[]): void {
    this.#files.write(path, rows.map((row) => `${row.join(':')}\n`).join(''));
  }
}
