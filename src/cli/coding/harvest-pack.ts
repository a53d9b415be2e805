import { createHash } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes, GiB, MiB } from '../../core/units.ts';
import type { ObjectFormat } from './repository.ts';

/** What the guest says it has. Nothing about it is known yet but its form. */
export interface Claim {
  tree: string;
  head?: string;
  count: number;
}

export const MAX_HARVEST_BYTES = GiB;
const MAX_OBJECTS = 500_000;
const MAX_LINE_BYTES = 200;
/** By their numbers in a pack. Tags are not among them. */
const TYPES = new Map([
  ['commit', { number: 1, maxBytes: MiB }],
  ['tree', { number: 2, maxBytes: 32 * MiB }],
  ['blob', { number: 3, maxBytes: 100 * MiB }],
]);

export const SHRINK = 'Resume the session, and have the agent delete or ignore what is not needed; then add --squash.';
const garbled = (): StockadeError => new StockadeError('denied', 'What the sandbox sent is not a list of git objects');

/** Gives up to `length` bytes from `position`. */
export type ReadAt = (position: number, length: number) => Buffer;

function entryHeader(type: number, size: number): Buffer {
  const bytes = [(type << 4) | (size & 15)];
  for (let rest = size >>> 4; rest > 0; rest >>>= 7) bytes.push(rest & 127);
  return Buffer.from(bytes.map((byte, index) => (index < bytes.length - 1 ? byte | 128 : byte)));
}

/**
 * Reads what `HARVEST` printed, and writes a pack of it. The guest's own pack is never taken: with compression and deltas,
 * a small one can stand for any amount of data.
 */
export function packHarvest(read: ReadAt, format: ObjectFormat): { claim: Claim; pack: Iterable<Buffer> } {
  const id = `[0-9a-f]{${format === 'sha1' ? 40 : 64}}`;
  let position = 0;
  const line = (shape: RegExp): string[] => {
    const [whole, ...fields] = shape.exec(read(position, MAX_LINE_BYTES).toString('latin1')) ?? [];
    if (whole === undefined) throw garbled();
    position += whole.length;
    return fields;
  };
  const [tree = '', head, digits] = line(new RegExp(`^(${id}) (?:(${id})|-) (\\d{1,15})\n`));
  const count = Number(digits);
  if (count > MAX_OBJECTS)
    throw new StockadeError('too_large', `The agent made more than ${MAX_OBJECTS} git objects`, { hint: SHRINK });

  function* entries(): Generator<Buffer> {
    const start = Buffer.from('PACK\0\0\0\x02\0\0\0\0');
    start.writeUInt32BE(count, 8);
    yield start;
    const heading = new RegExp(`^${id} (commit|tree|blob) (\\d{1,15})\n`);
    for (let left = count; left > 0; left--) {
      const [name = '', length] = line(heading);
      const [type, size] = [TYPES.get(name), Number(length)];
      if (!type || size > type.maxBytes) {
        const message = `The agent made a ${name === 'blob' ? 'file' : name} of ${formatBytes(size)}`;
        throw new StockadeError('too_large', `${message}, and the limit is ${formatBytes(type?.maxBytes ?? 0)}`, {
          hint: SHRINK,
        });
      }
      const body = read(position, size + 1);
      if (body[size] !== 0x0a) throw garbled();
      position += size + 1;
      yield Buffer.concat([entryHeader(type.number, size), deflateSync(body.subarray(0, size), { level: 1 })]);
    }
    if (read(position, 1).length > 0) throw garbled();
  }

  function* pack(): Generator<Buffer> {
    const checksum = createHash(format);
    for (const bytes of entries()) {
      checksum.update(bytes);
      yield bytes;
    }
    yield checksum.digest();
  }
  return { claim: { tree, head, count }, pack: pack() };
}
