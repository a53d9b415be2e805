import fc from 'fast-check';
import { expect, test } from 'vitest';
import { closedLog, event, newKey, rewrite } from '../../test/support/audit-log.ts';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { verifyFile } from './verify-file.ts';

const ODD = ['', '\ud800', '"\r\n\\', '\u2028\ufffd👩‍🔬', ',"payload":', '{"checkpoint":'];

/** Of two projects, with text that could be taken for the format's own. */
async function oddLog() {
  const log = await closedLog(0);
  await log.session((audit) =>
    Promise.all(
      ODD.flatMap((text) => [event(text, { actor: ',"payload":' }), event('hidden', { project: 'rival' })]).map((one) =>
        audit.record(one),
      ),
    ),
  );
  return log;
}

const linesOf = (text) => text.trimEnd().split('\n');

test.each([0, 1, 1200])('an export of %d entries verifies', async (count) => {
  const log = await closedLog(count);
  expect(await log.verifyFile(await log.export())).toMatchObject({ ...(await log.verify()), ok: true, entries: count });
});

test('an export verifies however it is chunked, and with CRLF, a BOM, blank lines or no last newline', async () => {
  const log = await oddLog();
  const lines = linesOf(await log.export());
  expect(
    lines
      .slice(1, -1)
      .map((line) => JSON.parse(line).payload.message)
      .filter((text) => text !== 'hidden'),
  ).toEqual(ODD);
  const shape = [
    fc.constantFrom('', '\ufeff'),
    fc.constantFrom('\n', '\r\n', '\n\n'),
    fc.constantFrom('', '\r\n'),
    cuts,
  ];
  await fc.assert(
    fc.asyncProperty(...shape, async (before, between, after, sizes) => {
      const chunks = chunked(Buffer.from(before + lines.join(between) + after), sizes);
      expect(await verifyFile(chunks, { keys: [log.publicKey()] })).toMatchObject({ ok: true, entries: 12 });
    }),
    { numRuns: 30 },
  );
});

test.each([[{}], [{ project: 'acme' }]])(
  'any change to the bytes or lines of an export of %o is found',
  async (selection) => {
    const log = await oddLog();
    const text = await log.export(selection);
    const bytes = Buffer.from(text.trimEnd());
    const lines = linesOf(text);
    const [place, line] = [fc.nat(bytes.length - 1), fc.nat(lines.length - 1)];
    const changed = fc.oneof(
      fc
        .tuple(place, fc.integer({ min: 1, max: 255 }))
        .map(([at, bits]) => bytes.map((byte, index) => (index === at ? byte ^ bits : byte))),
      place.map((at) => bytes.subarray(0, at)),
      place.map((at) => bytes.subarray(at + 1)),
      fc.tuple(line, fc.integer({ min: 1, max: 20 })).map(([at, count]) => lines.toSpliced(at, count).join('\n')),
      fc.tuple(line, line).map(([from, to]) => lines.toSpliced(to, 0, lines[from]).join('\n')),
      fc
        .tuple(line, line)
        .filter(([a, b]) => a !== b)
        .map(([a, b]) => lines.with(a, lines[b]).with(b, lines[a]).join('\n')),
      line.map((at) => lines.with(at, lines[at].replace('{', '{"type":"other",')).join('\n')),
    );
    expect((await log.verifyFile(text)).ok).toBe(true);
    await fc.assert(
      fc.asyncProperty(changed, async (file) => !(await log.verifyFile(file)).ok),
      { numRuns: 500 },
    );
  },
);

test.each([
  [
    'an edit',
    (lines) => lines.with(2, lines[2].replace('"message":"1"', '"message":"x"')),
    'Line 3: The payload of entry 2 has been changed',
  ],
  ['a gap', (lines) => lines.toSpliced(2, 1), 'Entry 2 is missing'],
  ['a lost first entry', (lines) => lines.toSpliced(1, 1), 'Entry 1 is missing'],
  ['a lost last entry', (lines) => lines.toSpliced(-2, 1), 'its end has been cut off'],
  ['a cut end', (lines) => lines.slice(0, -2), 'no closing checkpoint'],
  ['a cut beginning', (lines) => lines.slice(2), 'a beginning has been cut off'],
  ['nothing', () => [], 'empty'],
  ['another kind of file', () => ['[1]'], 'neither an entry nor a checkpoint'],
])('%s is named', async (_, change, problem) => {
  const log = await closedLog(4);
  expect((await log.verifyFile(change(linesOf(await log.export())).join('\n'))).problem).toContain(problem);
});

test('a flipped bit is reported as a break, wherever it is', async () => {
  const log = await closedLog(1);
  const bytes = Buffer.from(await log.export());
  const keys = [log.publicKey()];
  for (const [at, byte] of bytes.entries())
    expect((await verifyFile([Buffer.from(bytes.with(at, byte ^ 2))], { keys })).ok).toBe(false);
});

test('another key, and UTF-16, are named', async () => {
  const [log, other] = [await closedLog(1), await closedLog(1, newKey())];
  expect((await log.verifyFile(await other.export())).problem).toContain('another key');
  expect((await log.verifyFile(Buffer.from(`\ufeff${await log.export()}`, 'utf16le'))).problem).toContain('UTF-16');
});

test('an older export does not pass for one that reaches a noted head', async () => {
  const log = await closedLog(2);
  const older = await log.export();
  await log.append(1);
  const noted = [(await log.verify()).head];
  expect((await log.verifyFile(older, { noted })).problem).toContain('cut off');
  expect((await log.verifyFile(await log.export(), { noted })).ok).toBe(true);
});

test('a filtered export holds nothing of the rest, and cannot be slipped into a whole one', async () => {
  const log = await oddLog();
  const text = await log.export({ project: 'acme' });
  expect(text).not.toMatch(/rival|hidden/);
  expect(await log.verifyFile(text)).toMatchObject({ ok: true, entries: 6, filter: { project: 'acme' } });
  expect((await log.verifyFile((await log.export()) + text)).problem).toContain('alone');
});

test.each([
  ['rebuilt', rewrite],
  ['robbed of an entry', (log) => log.execute("update audit_entries set project = 'other' where seq = 2")],
  ['cut', (log) => log.execute('delete from audit_entries where seq = 4')],
])('exporting does not make a log that was %s genuine', async (_, tamper) => {
  const log = await closedLog(4);
  await tamper(log);
  for (const selection of [{}, { project: 'acme' }])
    expect((await log.verifyFile(await log.export(selection))).ok).toBe(false);
});
