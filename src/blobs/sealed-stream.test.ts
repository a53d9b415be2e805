import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { newKey } from '../secrets/cipher.ts';
import { CHUNK_BYTES, openStream, sealStream } from './sealed-stream.ts';

const seal = { key: newKey(), context: 'a' };
const sealed = (plain, given = seal) => buffer(sealStream(given, Readable.from([plain])));
const opened = (pieces, given = seal) => buffer(openStream(given, Readable.from(pieces), 'It'));

/** The salt, and then each chunk. */
function partsOf(stream) {
  const parts = [stream.subarray(0, 33)];
  for (let at = 33; at < stream.length; ) parts.push(stream.subarray(at, (at += 20 + stream.readUIntBE(at + 1, 3))));
  return parts;
}

test('what is sealed opens, however either side is cut into pieces', async () => {
  const property = fc.asyncProperty(fc.uint8Array({ maxLength: 500 }), cuts, async (content, sizes) => {
    const plain = Buffer.from(content);
    const stream = await buffer(sealStream(seal, Readable.from(chunked(plain, sizes))));
    expect(await opened(chunked(stream, sizes))).toEqual(plain);
  });
  await fc.assert(property);
});

test.each([CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 6 * CHUNK_BYTES])('%i bytes come back', async (size) => {
  const plain = Buffer.concat([randomBytes(size >> 1), Buffer.alloc(size - (size >> 1), 'marker')]);
  const stream = await sealed(plain);
  expect(stream.length).toBeLessThan(0.6 * size);
  expect(stream.includes(plain.subarray(0, 16))).toBe(false);
  expect((await opened([stream])).equals(plain)).toBe(true);
});

test('a cut at any byte, a change to any byte and an added byte are all refused', async () => {
  const stream = await sealed(randomBytes(40));
  for (let at = 0; at < stream.length; at++) {
    await expect(opened([stream.subarray(0, at)])).rejects.toThrow('It is damaged: it is cut short');
    for (const bit of [1, 2, 128])
      await expect(opened([Buffer.from(stream.with(at, stream[at] ^ bit))])).rejects.toThrow('It is damaged');
  }
  await expect(opened([stream, Buffer.of(0)])).rejects.toThrow('something follows its end');
});

test('chunks cannot be dropped, repeated, reordered or taken from another stream', async () => {
  const plain = Buffer.alloc(3 * CHUNK_BYTES, 'a');
  const [salt, a, b, c] = partsOf(await sealed(plain));
  const other = partsOf(await sealed(plain));
  expect((await opened([salt, a, b, c])).length).toBe(plain.length);
  const asLast = Buffer.from(b.with(0, b[0] | 1));
  for (const chunks of [
    [a, b],
    [a, c],
    [b, a, c],
    [a, a, b, c],
    [a, other[2], c],
    [a, asLast],
  ])
    await expect(opened([salt, ...chunks])).rejects.toThrow('It is damaged');
});

test('a stream opens under no other key or context', async () => {
  const stream = await sealed(Buffer.from('text'));
  await expect(opened([stream], { ...seal, key: newKey() })).rejects.toThrow('belongs elsewhere');
  await expect(opened([stream], { ...seal, context: 'b' })).rejects.toThrow('belongs elsewhere');
});

test('a source that fails leaves a stream that does not open', async () => {
  async function* failing() {
    yield Buffer.alloc(8 * CHUNK_BYTES);
    throw new Error('lost');
  }
  const written = [];
  const write = async () => {
    for await (const piece of sealStream(seal, failing())) written.push(piece);
  };
  await expect(write()).rejects.toThrow('lost');
  await expect(opened(written)).rejects.toThrow('cut short');
});
