import { Duplex, PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { connect } from 'node:tls';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { classify, OpeningReader } from './opening.ts';

/** What OpenSSL sends first. */
function helloOf(options) {
  return new Promise((resolve) => {
    const socket = new Duplex({ read() {}, write: (bytes) => resolve(bytes) });
    connect({ socket, ...options });
  });
}

const hello = await helloOf({ servername: 'one.test', ALPNProtocols: ['h2', 'http/1.1'] });
const READ = { kind: 'tls', serverName: 'one.test', protocols: ['h2', 'http/1.1'], fromBrowser: false };
const record = (bytes) => Buffer.concat([Buffer.of(22, 3, 1, bytes.length >> 8, bytes.length & 255), bytes]);
const cuts = fc
  .uniqueArray(fc.integer({ min: 1, max: hello.length - 6 }), { maxLength: 20 })
  .map((at) => at.sort((a, b) => a - b));
const pieces = (bytes, at) => [0, ...at].map((start, index) => bytes.subarray(start, at[index]));

test('a hello is read however it is split into records, and is waited for until it is whole', () => {
  fc.assert(
    fc.property(cuts, fc.nat(), (at, end) => {
      const split = Buffer.concat(pieces(hello.subarray(5), at).map(record));
      expect(classify(split)).toEqual(READ);
      expect(classify(split.subarray(0, 1 + (end % (split.length - 1))))).toEqual({ kind: 'partial-tls' });
    }),
  );
});

test('a hello with no name has none', async () => {
  expect(await helloOf({}).then(classify)).toEqual({ ...READ, serverName: undefined, protocols: [] });
});

test('a damaged hello never makes the parser throw, or gives a name that is not in it', () => {
  const damage = fc.array(fc.tuple(fc.integer({ min: 6, max: hello.length - 1 }), fc.nat(255)), {
    minLength: 1,
    maxLength: 4,
  });
  fc.assert(
    fc.property(damage, (changes) => {
      const damaged = Buffer.from(hello);
      for (const [at, byte] of changes) damaged[at] = byte;
      const { kind, serverName = '' } = classify(damaged);
      expect(kind).toMatch(/tls/);
      expect(damaged.toString('latin1')).toContain(serverName);
    }),
    { numRuns: 2000 },
  );
});

test('a hello with a second name is malformed', () => {
  const start = hello.indexOf('one.test') - 9;
  const twice = Buffer.concat([hello, hello.subarray(start, start + 17)]);
  for (const at of [3, 7, start - 2]) twice.writeUInt16BE(twice.readUInt16BE(at) + 17, at);
  expect(classify(twice)).toEqual({ kind: 'malformed-tls' });
});

test.each([
  ['an empty record', Buffer.of(22, 3, 1, 0, 0)],
  ['an empty record of TLS 1.2', Buffer.of(22, 3, 3, 0, 0)],
  ['an alert', Buffer.of(21, 3, 3, 0, 2, 1, 90)],
  ['a change of cipher', Buffer.of(20, 3, 3, 0, 1, 1)],
])('%s does not hide the hello after it', (_, first) => {
  const bytes = Buffer.concat([first, hello]);
  for (let end = 1; end <= bytes.length; end++) expect(classify(bytes.subarray(0, end)).kind, `${end}`).toMatch(/tls/);
});

test.each([
  ['GET / HTTP/1.1\r\n', 'http1'],
  ['\r\n\r\nget\t/  http/1.0\n', 'http1'],
  ['X.Y!~ / HTTP/1.1\r\n', 'http1'],
  [`${'M'.repeat(100)} / HTTP/1.1\r\n`, 'http1'],
  [`GET /${'a'.repeat(70_000)}`, 'http1'],
  ['\n'.repeat(70_000), 'http1'],
  ['PRI * HTTP/2.0\r\n', 'http2'],
  ['GET /a', 'partial-text'],
  ['SSH-2.0-OpenSSH_9.2\r\n', 'other'],
  ['GET key\r\n', 'other'],
  ['{"a":1}', 'other'],
  ['a'.repeat(70_000), 'long-text'],
  ['\0\0\0\x08\x04\xd2\x16/', 'other'],
])('case %# is classified', (text, kind) => {
  expect(classify(Buffer.from(text, 'latin1')).kind).toBe(kind);
});

test('what is settled from a start stays so, whatever follows', () => {
  const part = fc.oneof(
    fc.constantFrom('GET', ' ', '/', 'HTTP/1.1', '\r\n', '\n', '\x16\x03\x01', '\x15\x03', '\0'),
    fc.string({ maxLength: 3 }),
  );
  fc.assert(
    fc.property(fc.array(part), fc.array(part), (start, rest) => {
      const [early, late] = [start, [...start, ...rest]].map(
        (parts) => classify(Buffer.from(parts.join(''), 'latin1')).kind,
      );
      if (early === 'other') expect(late).toBe('other');
    }),
    { numRuns: 3000 },
  );
});

test('the reader puts back every byte', async () => {
  await fc.assert(
    fc.asyncProperty(cuts, async (at) => {
      const stream = new PassThrough();
      const reading = new OpeningReader(stream).read({});
      for (const piece of pieces(hello, at)) stream.write(piece);
      stream.end();
      expect([await reading, await buffer(stream)]).toEqual([READ, hello]);
    }),
  );
});
