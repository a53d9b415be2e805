import { isUtf8 } from 'node:buffer';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../../test/support/chunks.ts';
import { WholeCharacters } from './whole-characters.ts';

test('each piece of a text can be decoded alone, and a finished character is never held back', () => {
  const unit = fc.oneof(fc.constantFrom(...'aé€😀'), fc.string({ unit: 'binary', maxLength: 1 }));
  fc.assert(
    fc.property(fc.string({ unit }), cuts, (text, sizes) => {
      const cutter = new WholeCharacters();
      const pieces = chunked(Buffer.from(text), sizes).map((chunk) => cutter.push(chunk));
      expect(pieces.every((piece) => isUtf8(piece))).toBe(true);
      expect(pieces.join('')).toBe(text);
    }),
  );
});

test('bytes that are not text pass unchanged, with at most three held back', () => {
  fc.assert(
    fc.property(fc.uint8Array({ size: 'medium' }).map(Buffer.from), cuts, (bytes, sizes) => {
      const cutter = new WholeCharacters();
      const pieces = chunked(bytes, sizes).map((chunk) => cutter.push(chunk));
      expect(cutter.rest().length).toBeLessThan(4);
      expect(Buffer.concat([...pieces, cutter.rest()])).toEqual(bytes);
    }),
  );
});

test('what is held back does not change when the chunk is reused', () => {
  const cutter = new WholeCharacters();
  const chunk = Buffer.of(0xc3);
  cutter.push(chunk);
  expect(cutter.push(chunk.fill(0xa9)).toString()).toBe('é');
});
