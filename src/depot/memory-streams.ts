import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { ByteReader, type Bytes } from '../blobs/byte-reader.ts';
import { ERROR_TABLE, type ErrorCode, StockadeError } from '../core/errors.ts';
import { parseInput } from '../core/parse.ts';
import { terminalText } from '../core/terminal-text.ts';
import { KiB } from '../core/units.ts';
import { type Passport, passport as passportSchema } from '../jailer/requests.ts';

/** It must fit in a request to the jailer. */
const MAX_LINE_BYTES = 24 * KiB;

const outcomeSchema = z.object({
  failure: z.object({ code: z.enum(Object.keys(ERROR_TABLE) as ErrorCode[]), message: z.string() }).optional(),
});

const cutShort = (): StockadeError => new StockadeError('unavailable', 'The memory was cut short on its way');

async function readLine<T>(reader: ByteReader, schema: z.ZodType<T>, what: string): Promise<T> {
  const line = Buffer.alloc(MAX_LINE_BYTES);
  for (let length = 0; length < line.length; length++) {
    if ((await reader.read(1)).copy(line, length) === 0) throw cutShort();
    if (line[length] !== 0x0a) continue;
    try {
      return parseInput(schema, JSON.parse(line.toString('utf8', 0, length)), what);
    } catch (cause) {
      throw new StockadeError('internal', `${what} cannot be read`, { cause });
    }
  }
  throw new StockadeError('internal', `${what} is too long`);
}

/** Passes on a memory as a worker gives it, a line and then its files, and throws unless it is whole. */
export async function* checkedMemory(
  source: Bytes,
  maxBytes: number,
  onPassport?: (passport: Passport) => void,
): AsyncGenerator<Buffer> {
  const reader = new ByteReader(source);
  try {
    const passport = await readLine(reader, passportSchema, "The memory's passport");
    let missing = passport.files.reduce((sum, { bytes }) => sum + bytes, 0);
    if (missing > maxBytes) throw new StockadeError('too_large', "The stored memory is far larger than the sandbox's");
    onPassport?.(passport);
    yield Buffer.from(`${JSON.stringify(passport)}\n`);
    for await (const piece of reader.rest()) {
      missing -= piece.length;
      if (missing < 0) throw new StockadeError('too_large', 'The stored memory is larger than its passport says');
      yield piece;
    }
    if (missing > 0) throw cutShort();
  } finally {
    await reader.close();
  }
}

/** Resolves when the worker has said that it has all of it. */
export async function deliverMemory(
  source: Bytes,
  open: (passport: Passport) => Promise<Duplex>,
  signal: AbortSignal,
): Promise<void> {
  const reader = new ByteReader(source);
  let stream: Duplex | undefined;
  try {
    stream = await open(await readLine(reader, passportSchema, "The memory's passport"));
    const answer = new ByteReader(stream.iterator({ destroyOnReturn: false }));
    const accepted = readLine(answer, outcomeSchema, "The worker's answer").then(({ failure }) => {
      if (failure) throw new StockadeError(failure.code, terminalText(failure.message));
    });
    const cut = (): void => void stream?.destroy();
    signal.addEventListener('abort', cut);
    await Promise.all([pipeline(reader.rest(), stream, { end: false }), accepted]).finally(() =>
      signal.removeEventListener('abort', cut),
    );
  } finally {
    stream?.destroy();
    await reader.close();
  }
}
