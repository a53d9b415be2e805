import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../../test/support/chunks.ts';
import { KiB } from '../../core/units.ts';
import { parseMultipart } from './multipart.ts';

const TYPE = 'multipart/form-data; boundary=B';
const opening = (filename, boundary = 'B') =>
  `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="${filename}"\r\n\r\n`;
const part = (filename, content, boundary) => `${opening(filename, boundary)}${content}\r\n`;
const source = (body, sizes = [7]) => Readable.from(chunked(Buffer.from(body, 'latin1'), sizes));

async function partsOf(stream, type = TYPE) {
  const parts = [];
  for await (const { name, filename, body } of parseMultipart(stream, type)) {
    parts.push({ name, filename, content: (await buffer(body)).toString('latin1') });
  }
  return parts;
}

test("what Node's FormData encodes is read back, with any names and contents, however it is cut", async () => {
  const unit = fc.oneof(
    fc.constantFrom(...'"\\/;= \r\n%\u2028', '; filename=', '; name="x"', '%41'),
    fc.string({ unit: 'grapheme', maxLength: 2 }),
  );
  // FormData sends a quote and the text %22 alike.
  const filename = fc.string({ unit, minLength: 1 }).filter((text) => text !== '' && !/%(22|0A|0D)/.test(text));
  const content = fc.string({
    unit: fc.constantFrom(...'\r\n-\0\xffx', '\r\n--', '\r\n\r\n', '\r\n------formdata-undici-'),
  });
  const files = fc.array(fc.record({ name: fc.constantFrom('file', 'a\\'), filename, content }), { maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(files, cuts, async (sent, sizes) => {
      const form = new FormData();
      for (const file of sent) form.append(file.name, new Blob([Buffer.from(file.content, 'latin1')]), file.filename);
      const encoded = new Response(form);
      const stream = source(await encoded.arrayBuffer().then(Buffer.from), sizes);
      expect(await partsOf(stream, encoded.headers.get('content-type'))).toEqual(sent);
    }),
  );
});

test.each([
  ['curl', '------------------------d74496d66958873e', 'a\\\\b%22c', 'a\\\\b"c'],
  ['httpx', 'f'.repeat(32), 'a\\\\b%22c', 'a\\b"c'],
  ['Go', 'f'.repeat(60), 'a\\\\b\\"c\\\\', 'a\\b"c\\'],
])('a name is read as %s writes it', async (_, boundary, written, filename) => {
  const body = `${part(written, '', boundary)}--${boundary}--`;
  expect(await partsOf(source(body), `multipart/form-data; boundary=${boundary}`)).toMatchObject([{ filename }]);
});

test.each([
  ['a preamble and an epilogue', `hello\r\n${part('a', 'x')}--B--\r\nbye`, TYPE],
  ['spaces after a boundary', `${part('a', 'x', 'B \t')}--B--`, TYPE],
  ['a quoted boundary', `${part('a', 'x')}--B--`, 'multipart/form-data; charset=utf-8; BOUNDARY="B"'],
  ['a space before the next parameter', `${part('a', 'x')}--B--`, `${TYPE} ; charset=utf-8`],
  ['bare parameters', '--B\r\nX: y\r\ncontent-disposition:form-data;FILENAME=a;name=file\r\n\r\nx\r\n--B--', TYPE],
])('a body may have %s', async (_, body, type) => {
  expect(await partsOf(source(body), type)).toEqual([{ name: 'file', filename: 'a', content: 'x' }]);
});

test.each([
  ['names no boundary', '--B--', 'multipart/form-data'],
  ['headers are too long', `${part('a'.repeat(32 * KiB), '')}--B--`, TYPE],
  ['not UTF-8', `${part('caf\xe9', '')}--B--`, TYPE],
  ['occurs inside a part', `${part('a', 'x\r\n--Bye\r\n\r\ny')}--B--`, TYPE],
])('a body is refused with "%s"', async (why, body, type) => {
  await expect(partsOf(source(body, [1000]), type)).rejects.toThrow(why);
});

test('a body that is cut anywhere is refused', async () => {
  const body = `${part('a', 'one')}${part('b', 'two')}--B--`;
  for (let length = 0; length < body.length; length++) {
    await expect(partsOf(source(body.slice(0, length)))).rejects.toThrow('ends before its last boundary');
  }
});

test('garbage gives the same parts or the same refusal, however it is cut', async () => {
  const unit = fc.constantFrom(...'\r\n-B";\\\xff', '\r\n--B', '\r\n--B--', '\r\n\r\n', `\r\n${opening('a')}`);
  await fc.assert(
    fc.asyncProperty(fc.string({ unit, size: 'medium' }), cuts, async (body, sizes) => {
      const read = (by) => partsOf(source(body, by)).catch((error) => error.code);
      const whole = await read([Infinity]);
      if (!Array.isArray(whole)) expect(whole).toBe('invalid_argument');
      expect(await read(sizes)).toEqual(whole);
    }),
  );
});

test.each([
  ['unread', async () => {}],
  ['half read', (body) => body[Symbol.asyncIterator]().next()],
  [
    'given up',
    async (body) => {
      for await (const _ of body) break;
    },
  ],
])('the rest of a part that is %s is skipped, and never taken for a part', async (_, use) => {
  const decoy = `${'x'.repeat(20)}\r\nContent-Disposition: form-data; filename="decoy"\r\n\r\n`;
  const filenames = [];
  for await (const { filename, body } of parseMultipart(source(`${part('a', decoy)}${part('b', '')}--B--`), TYPE)) {
    filenames.push(filename);
    await use(body);
  }
  expect(filenames).toEqual(['a', 'b']);
});

test.each(['x', '\r', '\r\n--'])('an endless part of %j is pulled only as it is read, then let go', async (fill) => {
  let ahead = 0;
  let closed = false;
  async function* endless() {
    try {
      yield Buffer.from(opening('a'));
      for (; ; ahead += KiB) yield Buffer.alloc(KiB, fill);
    } finally {
      closed = true;
    }
  }
  for await (const { body } of parseMultipart(endless(), TYPE)) {
    let pieces = 0;
    for await (const piece of body) {
      expect((ahead -= piece.length)).toBeLessThan(KiB);
      if (++pieces === 100) break;
    }
    break;
  }
  expect(closed).toBe(true);
});
