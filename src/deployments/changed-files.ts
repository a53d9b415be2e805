import { createHash } from 'node:crypto';
import type { Image } from '../core/image.ts';
import { Allowance } from '../guest/images/allowance.ts';
import { type ReadEntry, textOf } from '../guest/images/tar-entry.ts';
import { readTar } from '../guest/images/tar-reader.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';

const MAX_LISTED = 100;
const MAX_NAME_LENGTH = 300;
/** So that a line fits a terminal. */
const HASH_DIGITS = 32;

interface Line {
  depth: number;
  text: string;
}

const nameOf = (raw: string): string => textOf(raw.slice(0, MAX_NAME_LENGTH));

async function describe({ type, path, size, target = '', extents, content }: ReadEntry): Promise<string> {
  if (type === 'whiteout') return `${nameOf(path)}: deleted`;
  if (type !== 'file') return `${nameOf(path)}: a ${type}${target && ` to ${nameOf(target)}`}`;
  if (extents) return `${nameOf(path)}: ${size} bytes, sparse`;
  const hash = createHash('sha256');
  for await (const bytes of content) hash.update(bytes);
  return `${nameOf(path)}: ${size} bytes, sha256 ${hash.digest('hex').slice(0, HASH_DIGITS)}…`;
}

/** The files of an image's top layer, for an approver. Those nearest the root are listed, and so an app's own before its packages'. */
export async function changedFiles(
  archives: LayerArchives,
  project: string,
  { layers }: Image,
  signal: AbortSignal,
): Promise<{ changed: string[]; notListed: number }> {
  const layer = layers.at(-1);
  if (layer === undefined) return { changed: [], notListed: 0 };
  const listed: Line[] = [];
  let count = 0;
  const allowance = new Allowance({ maxBytes: Infinity });
  for await (const entry of readTar(archives.pack(project, { layer }, signal), allowance)) {
    if (entry.type === 'directory') continue;
    count++;
    const depth = entry.path.split('/').length;
    const place = listed.findLastIndex((line) => line.depth <= depth) + 1;
    if (place < MAX_LISTED) listed.splice(place, 0, { depth, text: await describe(entry) });
    listed.splice(MAX_LISTED);
  }
  return { changed: listed.map(({ text }) => text), notListed: count - listed.length };
}
