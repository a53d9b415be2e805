import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { StockadeError } from './errors.ts';
import { bytesFrame, encodeFrame, FrameDecoder, FrameKind, jsonFrame } from './frames.ts';

const anyFrame = fc.oneof(
  fc.record({
    kind: fc.constantFrom('message', 'error', 'done'),
    value: fc.json({ stringUnit: 'binary', maxDepth: 2 }).map((text) => JSON.parse(text.replace(/-0\b/g, '0'))),
  }),
  fc.record({ kind: fc.constantFrom('data', 'stderr'), bytes: fc.uint8Array({ minLength: 1 }).map(Buffer.from) }),
);

/** Byte frames come out in pieces, so they are compared a byte at a time. */
const flatten = (frames) =>
  frames.flatMap(({ kind, bytes, value }) => (bytes ? [...bytes].map((byte) => [kind, byte]) : [[kind, value]]));

function decode(chunks, maxJsonBytes) {
  const decoder = new FrameDecoder(maxJsonBytes);
  const frames = [];
  try {
    for (const chunk of chunks) for (const frame of decoder.push(chunk)) frames.push(frame);
    return { frames: flatten(frames) };
  } catch (error) {
    return { frames: flatten(frames), error };
  }
}

function header(kind, length) {
  const bytes = Buffer.of(kind, 0, 0, 0, 0);
  bytes.writeUInt32BE(length, 1);
  return bytes;
}

test('frames come out as they went in, however the stream is cut', () => {
  fc.assert(
    fc.property(fc.array(anyFrame), cuts, (frames, sizes) => {
      expect(decode(chunked(Buffer.concat(frames.map(encodeFrame)), sizes))).toEqual({ frames: flatten(frames) });
    }),
  );
});

test('garbage gives the same frames and the same one error, however it is cut', () => {
  const piece = fc.oneof(
    anyFrame.map(encodeFrame),
    fc.tuple(fc.nat(6), fc.nat(70)).map(([kind, length]) => header(kind, length)),
    fc.uint8Array(),
  );
  fc.assert(
    fc.property(fc.array(piece), cuts, (pieces, sizes) => {
      const stream = Buffer.concat(pieces);
      const whole = decode([stream], 64);
      expect(decode(chunked(stream, sizes), 64)).toEqual(whole);
      if (!whole.error) return;
      expect(whole.error).toBeInstanceOf(StockadeError);
      expect(whole.error.code).toBe('invalid_argument');
    }),
    { numRuns: 300 },
  );
});

test.each([
  ['an unknown kind', header(5, 1), 'its kind, 5, is unknown'],
  ['no payload', header(FrameKind.data, 0), 'it is empty'],
  ['a payload that is not JSON', Buffer.concat([header(FrameKind.done, 1), Buffer.from('{')]), 'it is not JSON'],
  ['too much JSON, before any of it arrives', header(FrameKind.message, 11), 'it has 11 bytes, and the limit is 10'],
  ['the greatest length', header(FrameKind.error, 2 ** 32 - 1), 'the limit is 10'],
])('a frame is refused for %s', (_, bytes, why) => {
  expect(decode([bytes], 10).error.message).toContain(why);
});

test('a JSON frame may be exactly as long as the limit', () => {
  expect(decode([jsonFrame('message', '12345678')], 10)).toEqual({ frames: [['message', '12345678']] });
});

test('a byte frame of any length passes through as it arrives, with no copy', () => {
  const decoder = new FrameDecoder(10);
  const chunk = Buffer.alloc(100_000);
  expect([...decoder.push(header(FrameKind.data, 2 ** 32 - 1))]).toEqual([]);
  const [{ bytes }] = decoder.push(chunk);
  expect(bytes.length).toBe(chunk.length);
  expect(bytes.buffer === chunk.buffer).toBe(true);
});

test('the layout is that of a Connect envelope', () => {
  expect(jsonFrame('done', {}).toString('hex')).toBe('02000000027b7d');
  expect(bytesFrame('data', Buffer.of(0xff)).toString('hex')).toBe('0300000001ff');
});
