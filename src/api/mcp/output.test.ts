import fc from 'fast-check';
import { expect, test } from 'vitest';
import '../../../test/support/seed.ts';
import { Images } from './images.ts';
import { MAX_TEXT_BYTES, Output } from './output.ts';

test('what is shown and what is said to be cut add up, and no character is split', async () => {
  const piece = fc.tuple(fc.string({ unit: fc.constantFrom('a', 'é', '€', '😀'), minLength: 1 }), fc.nat(4000));
  const property = fc.asyncProperty(fc.array(piece, { maxLength: 4 }), async (pieces) => {
    const texts = pieces.map(([text, times]) => text.repeat(times));
    const output = new Output();
    for (const text of texts) output.add(text);
    let saved = '';
    const shown = await output.text(async (bytes) => ((saved = String(bytes)) ? '/tmp/all' : ''));
    const whole = texts.join('');
    if (Buffer.byteLength(whole) <= MAX_TEXT_BYTES) return shown === whole;
    const [head, loss, tail] = shown.split('\n');
    expect([saved === whole, whole.startsWith(head), whole.endsWith(tail)]).toEqual([true, true, true]);
    expect(Buffer.byteLength(head + tail) + Number(/\d+/.exec(loss))).toBe(Buffer.byteLength(whole));
  });
  await fc.assert(property, { numRuns: 40 });
});

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const PNG = '89504e470d0a1a0a 0000000d49484452';
const WEBP = '52494646 00000000 57454250';

test.each([
  [`${PNG} 00000003 00000002`, 'Image 1, 3x2'],
  ['ffd8 ffe00004 0000 ff ffc2000b08 0002 0003', 'Image 1, 3x2'],
  ['474946383961 0300 0200', 'Image 1, 3x2'],
  [`${WEBP} 56503858 0a000000 00000000 020000 010000`, 'Image 1, 3x2'],
  [`${WEBP} 56503820 0a000000 000000 9d012a 0300 0200`, 'Image 1, 3x2'],
  [`${WEBP} 5650384c 05000000 2f 02400000`, 'Image 1, 3x2'],
  [`${PNG} 00010000 00000002`, 'it is 65536x2'],
  [`${PNG} 0000`, 'it is damaged'],
])('the image %s gives "%s"', (bytes, text) => expect(new Images().add(hex(bytes)).text).toContain(text));

test('no header makes it throw, and a result has at most 8 images', () => {
  const start = fc.constantFrom(PNG, WEBP, 'ffd8ff');
  fc.assert(
    fc.property(start, fc.uint8Array(), (signature, rest) => {
      const images = new Images();
      return images.add(Buffer.concat([hex(signature), rest])).isShown === (images.content.length === 1);
    }),
  );
  const images = new Images();
  for (let count = 0; count < 9; count++) images.add(hex(`${PNG} 00000003 00000002`));
  expect(images.content).toHaveLength(8);
});
