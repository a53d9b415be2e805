import { z } from 'zod';
import { ByteReader, type Bytes, drain } from '../blobs/byte-reader.ts';
import { damaged, openStream, type Seal, sealStream } from '../blobs/sealed-stream.ts';
import { StockadeError } from '../core/errors.ts';
import { bytesFrame, type Frame, FrameDecoder, jsonFrame } from '../core/frames.ts';
import { sha256 } from '../core/ids.ts';
import { KiB } from '../core/units.ts';
import { decrypt } from '../secrets/cipher.ts';

/**
 * A stored format. The first KiB is three lines of text, padded: "stockade-backup" and the format's number, a header in
 * JSON, and the SHA-256 of the two. The rest is one sealed stream of frames, in which each entry is a `message`, its
 * bytes, and a `done`. Its key is in the header, sealed by the master key.
 */
export const MAGIC = 'stockade-backup ';
const FORMAT = 1;
const HEADER_BYTES = KiB;
const WHAT = 'The backup';
export const KEY_CONTEXT = 'backup';

const headerSchema = z.object({ version: z.string(), createdAt: z.iso.datetime(), sealedKey: z.string() });
export type BackupHeader = z.output<typeof headerSchema>;

export interface Entry<Label> {
  label: Label;
  bytes: Bytes;
}

const textOf = ({ version, createdAt, sealedKey }: BackupHeader): string =>
  `${MAGIC}${FORMAT}\n${JSON.stringify({ version, createdAt, sealedKey })}\n`;

const sealOf = (header: BackupHeader, key: string): Seal => ({ key, context: sha256(textOf(header)) });

export function encodeHeader(header: BackupHeader): Buffer {
  const text = textOf(header);
  return Buffer.from(`${(text + sha256(text)).padEnd(HEADER_BYTES - 1)}\n`);
}

export async function* writeBackup<Label>(
  header: BackupHeader,
  key: string,
  entries: AsyncIterable<Entry<Label>>,
): AsyncGenerator<Buffer> {
  async function* frames(): AsyncGenerator<Buffer> {
    for await (const { label, bytes } of entries) {
      yield jsonFrame('message', label);
      for await (const piece of bytes) if (piece.length > 0) yield bytesFrame('data', piece);
      yield jsonFrame('done', {});
    }
  }
  yield encodeHeader(header);
  yield* sealStream(sealOf(header, key), frames());
}

function parseHeader(bytes: Buffer): BackupHeader {
  const [first = '', json = ''] = bytes.toString().split('\n');
  if (!/^stockade-backup \d{1,6}\r?$/.test(first))
    throw new StockadeError('invalid_argument', 'This is not a backup that "stockade backup" made');
  const format = Number(first.slice(MAGIC.length));
  if (format > FORMAT) {
    throw new StockadeError(
      'unsupported',
      `This backup has format ${format}, and this Stockade reads up to ${FORMAT}`,
      {
        hint: 'Upgrade Stockade.',
      },
    );
  }
  if (bytes.length < HEADER_BYTES) throw damaged(WHAT, 'it is cut short');
  try {
    const header = headerSchema.parse(JSON.parse(json));
    if (encodeHeader(header).equals(bytes)) return header;
  } catch {
    // It is refused below.
  }
  throw damaged(WHAT, 'its header has been changed');
}

/** Reads no further than the header. */
export async function readHeader(backup: Bytes): Promise<{ header: BackupHeader; body: Bytes }> {
  const reader = new ByteReader(backup);
  return { header: parseHeader(await reader.read(HEADER_BYTES)), body: reader.rest() };
}

/** Undefined if the backup was made under another master key. */
export function keyOf(header: BackupHeader, masterKey: string): string | undefined {
  return decrypt(masterKey, header.sealedKey, KEY_CONTEXT);
}

/** What is left unread of an entry is skipped. Only the end of the iteration shows that the backup is whole. */
export async function* readEntries<Label>(
  header: BackupHeader,
  key: string,
  body: Bytes,
): AsyncGenerator<Entry<Label>> {
  const frames = (async function* (): AsyncGenerator<Frame> {
    const decoder = new FrameDecoder();
    for await (const piece of openStream(sealOf(header, key), body, WHAT)) yield* decoder.push(piece);
  })();
  let isInEntry = false;
  async function* rest(): AsyncGenerator<Buffer> {
    while (isInEntry) {
      const { done, value: frame } = await frames.next();
      if (done) throw damaged(WHAT, 'an entry has no end');
      if (frame.kind === 'data') yield frame.bytes;
      else isInEntry = false;
    }
  }
  for await (const frame of frames) {
    if (frame.kind !== 'message') throw damaged(WHAT, 'an entry has no label');
    isInEntry = true;
    yield { label: frame.value as Label, bytes: rest() };
    await drain(rest());
  }
}
