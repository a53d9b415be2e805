import { closeSync, openSync } from 'node:fs';
import type { CopyRequest, Unpacked } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { rawName, readChunks } from '../../core/tree-pack.ts';
import type { Owner } from '../../core/tree-unpack.ts';
import { MiB } from '../../core/units.ts';
import type { Accounts } from '../accounts.ts';
import { Allowance } from './allowance.ts';
import { peek } from './byte-reader.ts';
import { type Selection, Selector } from './copy-sources.ts';
import { decompress, holdsTar } from './decompress.ts';
import { Extractor } from './extractor.ts';
import { type ModeChange, parseModeChange } from './mode-change.ts';
import { namesOf } from './source-pattern.ts';
import { type ReadEntry, refused, shown } from './tar-entry.ts';
import { entryPath } from './tar-fields.ts';
import { readTar } from './tar-reader.ts';
import type { Tree } from './tree.ts';

/** bzip2 gives nothing until it has a whole block, of up to 900 kB. */
const SNIFFED_BYTES = MiB;

/** One COPY or ADD. Entries are placed as they arrive, so nothing is stored twice. */
export class Copy {
  readonly #tree: Tree;
  readonly #request: CopyRequest;
  readonly #allowance: Allowance;
  readonly #extractor: Extractor;
  readonly #owner: Owner | undefined;
  readonly #defaultOwner: Owner | undefined;
  readonly #changeMode: ModeChange | undefined;
  /** Its real path. */
  readonly #destination: string;
  #destinationIs: 'directory' | 'file' | undefined;
  /** Where each of the archive's files went, for the hard links to it. */
  readonly #placed = new Map<string, string>();
  readonly #ranks = new Map<string, number>();

  constructor(tree: Tree, accounts: Accounts, request: CopyRequest) {
    const { owner, defaultOwner, mode, destination } = request;
    this.#tree = tree;
    this.#request = request;
    this.#owner = owner ? accounts.owner(owner) : undefined;
    this.#defaultOwner = this.#owner ?? (defaultOwner ? accounts.owner(defaultOwner) : undefined);
    this.#changeMode = mode ? parseModeChange(mode) : undefined;
    this.#allowance = new Allowance(request);
    this.#extractor = new Extractor(tree, this.#allowance, this.#defaultOwner);
    this.#destination = tree.resolve(entryPath(rawName(namesOf(destination).join('/'))));
    if (tree.isLive(this.#destination)) {
      throw new StockadeError('invalid_argument', `${destination} is on a mount that no image keeps`);
    }
    const takesSeveral = request.parents || (request.sources.length > 1 && !request.single);
    if (takesSeveral || /(^|\/)\.{0,2}$/.test(destination) || tree.stat(this.#destination)?.isDirectory()) {
      this.#useAsDirectory();
    }
  }

  async run(input: AsyncIterable<Buffer>): Promise<Unpacked> {
    const { single } = this.#request;
    if (single) {
      const entry = this.#singleEntry(single, input);
      await this.#take(entry, [{ rank: 0, isNamed: true, below: entry.path }]);
    } else {
      const selector = new Selector(this.#request);
      for await (const entry of readTar(decompress(input), this.#allowance)) {
        await this.#take(entry, selector.select(entry.path, entry.type === 'directory'));
      }
      selector.requireMatches();
    }
    return this.#extractor.finish();
  }

  #singleEntry({ name, mode, mtimeMs }: NonNullable<CopyRequest['single']>, input: AsyncIterable<Buffer>): ReadEntry {
    const allowance = this.#allowance;
    async function* content(): AsyncGenerator<Buffer> {
      allowance.spendEntry();
      for await (const bytes of input) {
        allowance.spend(bytes.length);
        yield bytes;
      }
    }
    const path = entryPath(rawName(namesOf(name).at(-1) ?? ''));
    const mtimeNs = BigInt(Math.round(mtimeMs ?? Date.now())) * 1_000_000n;
    return { path, type: 'file', mode, uid: 0, gid: 0, mtimeNs, size: 0, xattrs: new Map(), content: content() };
  }

  async #take(entry: ReadEntry, selections: Selection[]): Promise<void> {
    if (this.#request.unpack && entry.type === 'file' && !entry.extents && selections.some(({ isNamed }) => isNamed)) {
      const { head, whole } = await peek(entry.content, SNIFFED_BYTES);
      if (await holdsTar(head)) return this.#unpack(whole);
      entry.content = whole;
    }
    let first: string | undefined;
    for (const selection of selections) {
      const path = this.#pathFor(entry, selection);
      if (path === undefined || (this.#ranks.get(path) ?? 0) > selection.rank) continue;
      if (selection.rank > 0) this.#ranks.set(path, selection.rank);
      const target = entry.type === 'hardlink' ? this.#originalOf(entry) : entry.target;
      const again = first === undefined ? undefined : { content: this.#contentOf(first), extents: undefined };
      if (first === this.#tree.locate(path)) continue;
      const real = await this.#put({ ...entry, ...this.#defaultOwner, ...again, path, target });
      first ??= real;
    }
    if (first !== undefined && entry.type !== 'directory') this.#placed.set(entry.path, first);
  }

  /** A directory that a source names is not itself copied: its content is. */
  #pathFor({ type }: ReadEntry, { isNamed, below }: Selection): string | undefined {
    if (isNamed && type !== 'directory' && this.#destinationIs === undefined) {
      this.#destinationIs = 'file';
      return this.#destination;
    }
    this.#useAsDirectory();
    return below === '' && type === 'directory' ? undefined : this.#destination + below;
  }

  #useAsDirectory(): void {
    if (this.#destinationIs === 'file') {
      throw new StockadeError('invalid_argument', `Several files would go to ${this.#request.destination}`, {
        hint: 'End it with a slash to make it a directory.',
      });
    }
    if (this.#destinationIs === undefined) this.#extractor.makeDirectory(this.#destination);
    this.#destinationIs = 'directory';
  }

  #originalOf({ path, target }: ReadEntry): string {
    const original = this.#placed.get(target as string);
    if (original !== undefined) return original;
    throw refused(`${shown(path)} is a hard link to ${shown(target as string)}, which is not copied`);
  }

  /** For a file that two sources match. */
  *#contentOf(real: string): Generator<Buffer> {
    const fd = openSync(this.#tree.at(real), 'r');
    try {
      for (const bytes of readChunks(fd)) {
        this.#allowance.spend(bytes.length);
        yield bytes;
      }
    } finally {
      closeSync(fd);
    }
  }

  async #unpack(bytes: AsyncIterable<Buffer>): Promise<void> {
    this.#useAsDirectory();
    for await (const entry of readTar(decompress(bytes), this.#allowance)) {
      if (entry.path === '') continue;
      const target = entry.type === 'hardlink' ? this.#destination + entry.target : entry.target;
      await this.#put({ ...entry, ...this.#owner, path: this.#destination + entry.path, target });
    }
  }

  /** Unlike a layer, a copy deletes no directory, and goes through a link to one, such as /lib. */
  async #put(entry: ReadEntry): Promise<string | undefined> {
    const tree = this.#tree;
    const isDirectory = entry.type === 'directory';
    const real = tree.locate(entry.path);
    const existing = tree.isLive(real) ? undefined : tree.stat(real);
    if (isDirectory && existing?.isSymbolicLink() && tree.stat(tree.resolve(real))?.isDirectory()) return undefined;
    if (!isDirectory && existing?.isDirectory()) {
      throw new StockadeError('invalid_argument', `${shown(real)} is a directory, and a file cannot replace it`);
    }
    entry.mode = this.#changeMode?.(entry.mode, isDirectory) ?? entry.mode;
    return this.#extractor.put(entry);
  }
}
