import { posix } from 'node:path';
import { KiB } from '../../core/units.ts';
import { FIELDS, headerChecksum, NS_PER_SECOND, refused, shown } from './tar-entry.ts';

export const MAX_PATH_BYTES = 16 * KiB;

export type Span = readonly [number, number];
export type PaxRecords = Map<string, string>;

export function textAt(header: Buffer, [start, end]: Span): string {
  let stop = start;
  while (stop < end && header[stop] !== 0) stop++;
  return header.toString('latin1', start, stop);
}

/** Octal, or binary where the first bit is set. */
export function numberAt(header: Buffer, span: Span): number {
  const [start, end] = span;
  if ((header[start] as number) & 0x80) {
    const value = Number(BigInt.asIntN((end - start) * 8 - 1, BigInt(`0x${header.toString('hex', start, end)}`)));
    if (Number.isSafeInteger(value)) return value;
  } else {
    const digits = textAt(header, span).trim();
    if (/^[0-7]*$/.test(digits)) return Number.parseInt(digits || '0', 8);
  }
  throw refused('a header has a number that cannot be read');
}

export function isHeader(block: Buffer): boolean {
  return Number.parseInt(textAt(block, FIELDS.checksum), 8) === headerChecksum(block);
}

export function count(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw refused(`it has ${shown(text || ' ')} in place of a number`);
  return Number(text);
}

export function nanoseconds(text: string): bigint {
  const [, sign, seconds, fraction = ''] = /^(-?)(\d{1,18})(?:\.(\d*))?$/.exec(text) ?? [];
  if (seconds === undefined) throw refused(`it has ${shown(text)} in place of a time`);
  return (BigInt(seconds) * NS_PER_SECOND + BigInt(fraction.slice(0, 9).padEnd(9, '0'))) * (sign ? -1n : 1n);
}

/** Each record is "<its length> <key>=<value>\n". */
export function addPaxRecords(records: PaxRecords, text: string): void {
  for (let at = 0; at < text.length; ) {
    const space = text.indexOf(' ', at);
    const end = at + count(text.slice(at, space));
    const equals = text.indexOf('=', space);
    if (space < 0 || equals < 0 || equals >= end || text[end - 1] !== '\n') throw refused('a pax record is malformed');
    const [key, value] = [text.slice(space + 1, equals), text.slice(equals + 1, end - 1)];
    // The oldest sparse format repeats these two keys for each extent.
    if (key === 'GNU.sparse.offset' || key === 'GNU.sparse.numbytes') {
      records.set(
        'GNU.sparse.map',
        records.has('GNU.sparse.map') ? `${records.get('GNU.sparse.map')},${value}` : value,
      );
    } else records.set(key, value);
    at = end;
  }
}

export function requireName(name: string): string {
  if (name.length > MAX_PATH_BYTES) throw refused(`${shown(name)} is longer than ${MAX_PATH_BYTES} bytes`);
  if (name.includes('\0')) throw refused(`${shown(name)} holds a zero byte`);
  return name;
}

/** As `TarEntry.path` has it. An absolute name starts at the root. */
export function entryPath(name: string): string {
  const path = posix.normalize(`./${requireName(name)}/`).slice(0, -1);
  if (path === '..' || path.startsWith('../')) throw refused(`${shown(name)} leads out of its root`);
  return path === '.' ? '' : `/${path}`;
}
