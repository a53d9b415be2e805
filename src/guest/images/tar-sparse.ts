import type { Allowance } from './allowance.ts';
import type { ByteReader } from './byte-reader.ts';
import { BLOCK_BYTES, bytesIn, type Extent, refused } from './tar-entry.ts';
import { count, numberAt, type PaxRecords } from './tar-fields.ts';

const MAX_EXTENTS = 2 ** 21;

/** GNU's own header has room for four extents. Further blocks hold 21 each. */
const GNU = { first: 386, more: 482, size: [483, 495], moreInBlock: 504, field: 12 } as const;

export interface SparseMap {
  size: number;
  /** Starts and lengths by turns. */
  numbers: number[];
}

function requireRoom(numbers: number): void {
  if (numbers > 2 * MAX_EXTENTS) throw refused(`a sparse file has more than ${MAX_EXTENTS} parts`);
}

export async function readGnuMap(header: Buffer, input: ByteReader, allowance: Allowance): Promise<SparseMap> {
  const numbers: number[] = [];
  const take = (block: Buffer, start: number, end: number): boolean => {
    for (let at = start; at < end && block[at] !== 0; at += GNU.field) {
      numbers.push(numberAt(block, [at, at + GNU.field]));
    }
    requireRoom(numbers.length);
    return block[end] !== 0;
  };
  for (let more = take(header, GNU.first, GNU.more); more; ) {
    allowance.spend(BLOCK_BYTES);
    more = take(await input.exactly(BLOCK_BYTES), 0, GNU.moreInBlock);
  }
  return { size: numberAt(header, GNU.size), numbers };
}

/** Version 1.0 puts the map before the data: a line for the number of extents, and two for each. */
async function readLines(input: ByteReader): Promise<number[]> {
  const numbers: number[] = [];
  let wanted: number | undefined;
  for (let partial = ''; numbers.length !== wanted; ) {
    const lines = (partial + (await input.exactly(BLOCK_BYTES)).toString('latin1')).split('\n');
    partial = lines.pop() as string;
    if (lines.length === 0) throw refused('the map of a sparse file is malformed');
    wanted ??= 2 * count(lines.shift() as string);
    requireRoom(wanted);
    numbers.push(...lines.slice(0, wanted - numbers.length).map(count));
  }
  return numbers;
}

export async function readPaxMap(records: PaxRecords, input: ByteReader): Promise<SparseMap | undefined> {
  const size = records.get('GNU.sparse.realsize') ?? records.get('GNU.sparse.size');
  if (size === undefined) return undefined;
  const listed = records.get('GNU.sparse.map');
  const inData = records.get('GNU.sparse.major') === '1';
  return { size: count(size), numbers: inData ? await readLines(input) : listed ? listed.split(',').map(count) : [] };
}

export function extentsOf({ size, numbers }: SparseMap, storedBytes: number): Extent[] {
  const extents: Extent[] = [];
  let end = 0;
  for (let at = 0; at < numbers.length; at += 2) {
    const [start, length = -1] = numbers.slice(at, at + 2) as [number, number?];
    if (start < end || length < 0) throw refused('the parts of a sparse file are out of order');
    end = start + length;
    if (length > 0) extents.push({ start, length });
  }
  if (end > size || bytesIn(extents) !== storedBytes) throw refused('the map of a sparse file does not fit its data');
  return extents;
}
