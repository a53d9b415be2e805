import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIN_SCRUBBED_BYTES, Scrubber } from './scrubber.ts';

const seeded = { seed: 1, numRuns: 200 };
const SECRET = 'sk-live/4f+Qz "é"<9>~x?';
const secrets = fc.string({ unit: 'grapheme', minLength: MIN_SCRUBBED_BYTES, maxLength: 60 });
const cuts = fc.array(fc.nat(70), { maxLength: 40 });

function streamed(scrubber, bytes, sizes) {
  const { push, rest } = scrubber.stream();
  let at = 0;
  const out = sizes.map((size) => push(bytes.subarray(at, (at += size))));
  return Buffer.concat([...out, push(bytes.subarray(at)), rest()]).toString('latin1');
}

const ENCODERS = {
  raw: (text) => text,
  hex: (text) => Buffer.from(text).toString('hex'),
  HEX: (text) => Buffer.from(text).toString('hex').toUpperCase(),
  percent: encodeURIComponent,
  'percent in small letters': (text) => encodeURIComponent(text).replace(/%../g, (code) => code.toLowerCase()),
  form: (text) => new URLSearchParams({ a: text }).toString().slice(2),
  json: (text) => JSON.stringify(text).slice(1, -1),
  'json with escaped slashes': (text) => JSON.stringify(text).slice(1, -1).replaceAll('/', '\\/'),
};

test.each(Object.entries(ENCODERS))('a secret is masked as %s, wherever the chunks are cut', (_, encode) => {
  const property = fc.property(secrets, cuts, (secret, sizes) => {
    const form = Buffer.from(encode(secret));
    const body = Buffer.concat([Buffer.from('\n'), form, Buffer.from('\n\n'), form]);
    const mask = '*'.repeat(form.length);
    expect(streamed(new Scrubber([secret]), body, sizes)).toBe(`\n${mask}\n\n${mask}`);
  });
  fc.assert(property, seeded);
});

test.each(['base64', 'base64url'])('a secret is masked inside %s, at any alignment', (encoding) => {
  const around = fc.uint8Array({ maxLength: 7 });
  const property = fc.property(secrets, around, around, cuts, (secret, before, after, sizes) => {
    const body = Buffer.from(Buffer.concat([before, Buffer.from(secret), after]).toString(encoding));
    const out = streamed(new Scrubber([secret]), body, sizes);
    const [start, end] = [before.length, before.length + Buffer.byteLength(secret)].map((bytes) => (bytes * 8) / 6);
    expect(out.slice(Math.ceil(start), Math.floor(end))).toMatch(/^\*+$/);
    expect(out).toHaveLength(body.length);
  });
  fc.assert(property, seeded);
});

test.each([
  ['Python', 'sk-live/4f+Qz \\"\\u00e9\\"<9>~x?'],
  ['Python, from a header', 'sk-live/4f+Qz \\"\\u00c3\\u00a9\\"<9>~x?'],
  ["Python's quote", 'sk-live/4f%2BQz%20%22%C3%A9%22%3C9%3E~x%3F'],
  ['Go', 'sk-live/4f+Qz \\"é\\"\\u003c9\\u003e~x?'],
  ['PHP', 'sk-live\\/4f+Qz \\"\\u00e9\\"<9>~x?'],
])('the escapes of %s are masked', (_, form) => {
  expect(new Scrubber([SECRET]).text(Buffer.from(`[${form}]`).toString('latin1'))).toMatch(/^\[\*+\]$/);
});

test('exactly the bytes of each occurrence are masked, though secrets overlap themselves and each other', () => {
  const text = (minLength, maxLength) => fc.string({ unit: fc.constantFrom('a', 'a', 'a', 'b'), minLength, maxLength });
  const property = fc.property(
    fc.array(text(8, 40), { maxLength: 3 }),
    fc.array(text(0, 9)),
    cuts,
    (all, gaps, sizes) => {
      const body = gaps.map((gap, index) => gap + (all[index % 4] ?? '')).join('');
      const expected = [...body];
      for (const secret of all)
        for (let at = 0; at < body.length; at++)
          if (body.startsWith(secret, at)) expected.fill('*', at, at + secret.length);
      expect(streamed(new Scrubber(all), Buffer.from(body), sizes)).toBe(expected.join(''));
    },
  );
  fc.assert(property, { ...seeded, numRuns: 1000 });
});

test('other bytes pass unchanged', () => {
  const scrubber = new Scrubber([SECRET]);
  const property = fc.property(fc.uint8Array({ maxLength: 2000, size: 'max' }), cuts, (bytes, sizes) => {
    expect(streamed(scrubber, Buffer.from(bytes), sizes)).toBe(Buffer.from(bytes).toString('latin1'));
  });
  fc.assert(property, seeded);
});

test('only an end that could start a secret is held back', () => {
  const { push, rest } = new Scrubber([SECRET]).stream();
  expect(String(push(Buffer.from('data: one\n\n')))).toBe('data: one\n\n');
  expect(String(push(Buffer.from('data: sk-li')))).toBe('data: ');
  expect(String(push(Buffer.from('on\n\nsk')))).toBe('sk-lion\n\n');
  expect(String(rest())).toBe('sk');
});

test('the chunk that is given is not written to', () => {
  const chunk = Buffer.from(`${SECRET}\n`);
  expect(String(new Scrubber([SECRET]).stream().push(chunk))).toMatch(/^\*+\n$/);
  expect(String(chunk)).toBe(`${SECRET}\n`);
});

test('a value under the minimum is left alone', () => {
  expect(new Scrubber(['', 'true', 'seven77', 'eight888']).text('true seven77 eight888')).toBe('true seven77 ********');
});

test('a value is masked when it comes back without the blanks round it', () => {
  expect(new Scrubber([' eight888\t']).text('"eight888"')).toBe('"********"');
});
