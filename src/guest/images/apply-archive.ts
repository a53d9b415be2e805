import type { Requests, Unpacked } from '../../channel/protocol.ts';
import { Allowance } from './allowance.ts';
import { decompress } from './decompress.ts';
import { Extractor } from './extractor.ts';
import { type ReadEntry, refused, shown } from './tar-entry.ts';
import { readTar } from './tar-reader.ts';
import { nameOf, parentOf, Tree } from './tree.ts';

const WHITEOUT = '.wh.';
const OPAQUE = '.wh..wh..opq';
/** AUFS kept its own records under such names, and old layers have them. */
const RESERVED = '/.wh..wh.';

type Apply = (entry: ReadEntry) => Promise<void>;

function ownFormat(tree: Tree, extractor: Extractor): Apply {
  return async (entry) => {
    if (entry.type === 'whiteout' || entry.opaque) {
      const real = tree.locate(entry.path);
      if (real !== '' && !tree.isLive(real)) tree.remove(real);
    }
    if (entry.type !== 'whiteout') await extractor.put(entry);
  };
}

/** A whiteout hides only what lower layers have, whether it comes before or after this layer's own entries. */
function ociFormat(tree: Tree, extractor: Extractor): Apply {
  const written = new Set<string>(['']);
  const hide = (top: string): void => {
    const pending = tree.isLive(top) ? [] : [top];
    for (let real = pending.pop(); real !== undefined; real = pending.pop()) {
      if (!written.has(real)) tree.remove(real);
      else if (tree.stat(real)?.isDirectory()) for (const child of tree.children(real)) pending.push(child);
    }
  };
  const keep = (real = ''): void => {
    for (let path = real; !written.has(path); path = parentOf(path)) written.add(path);
  };
  return async (entry) => {
    const [parent, name] = [parentOf(entry.path), nameOf(entry.path)];
    if (name === OPAQUE) {
      extractor.makeDirectory(parent);
      keep(tree.directory(parent));
      hide(tree.directory(parent));
    } else if (entry.path === '' || entry.path.includes(RESERVED)) {
      // As in Docker, a layer cannot change the root's own mode, which is often that of a temporary directory.
    } else if (name.startsWith(WHITEOUT)) {
      const hidden = name.slice(WHITEOUT.length);
      if (['', '.', '..'].includes(hidden)) throw refused(`the whiteout ${shown(entry.path)} names no file`);
      hide(tree.locate(`${parent}/${hidden}`));
    } else keep(await extractor.put(entry));
  };
}

export function applyArchive(
  { root, format, maxBytes, maxEntries, digestChecked }: Requests['applyArchive'],
  input: AsyncIterable<Buffer>,
): Promise<Unpacked> {
  // What was on one disk must be able to go back on another.
  const allowance = new Allowance({ maxBytes, maxEntries: maxEntries ?? (format === 'own' ? Infinity : undefined) });
  return Tree.use(root, async (tree) => {
    const extractor = new Extractor(tree, allowance);
    const apply = (format === 'oci' ? ociFormat : ownFormat)(tree, extractor);
    const entries = readTar(decompress(input), allowance, { needsEndMark: !digestChecked });
    for await (const entry of entries) await apply(entry);
    return extractor.finish();
  });
}
