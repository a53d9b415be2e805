import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { encrypt, newKey } from '../secrets/cipher.ts';
import { encodeHeader, KEY_CONTEXT, keyOf, readEntries, readHeader, writeBackup } from './backup-format.ts';

const [masterKey, key] = [newKey(), newKey()];
const header = {
  version: '1.2.3',
  createdAt: '2030-01-01T00:00:00.000Z',
  sealedKey: encrypt(masterKey, key, KEY_CONTEXT),
};

function write(contents) {
  const entries = contents.map((content, label) => ({ label, bytes: Readable.from([Buffer.from(content)]) }));
  return buffer(writeBackup(header, key, Readable.from(entries)));
}

async function read(pieces, wanted = () => true) {
  const { header, body } = await readHeader(Readable.from(pieces));
  const found = [];
  for await (const { label, bytes } of readEntries(header, keyOf(header, masterKey), body))
    if (wanted(label)) found.push(await buffer(bytes));
  return found;
}

test('entries come back in order, and those that are not read are skipped', async () => {
  const property = fc.asyncProperty(fc.array(fc.uint8Array()), cuts, async (contents, sizes) => {
    const isEven = (number) => number % 2 === 0;
    const expected = contents.filter((_, index) => isEven(index)).map((content) => Buffer.from(content));
    expect(await read(chunked(await write(contents), sizes), isEven)).toEqual(expected);
  });
  await fc.assert(property);
});

test('a backup that is cut or changed at any byte is refused', async () => {
  const backup = await write(['one', 'two']);
  const refusal = /is damaged|not a backup|has format/;
  for (let at = 0; at < backup.length; at++) {
    await expect(read([backup.subarray(0, at)])).rejects.toThrow(refusal);
    await expect(read([Buffer.from(backup.with(at, backup[at] ^ 1))])).rejects.toThrow(refusal);
  }
});

test('a header that is rewritten with its checksum does not fit the contents', async () => {
  const forged = encodeHeader({ ...header, createdAt: '2031-01-01T00:00:00.000Z' });
  await expect(read([forged, (await write(['one'])).subarray(forged.length)])).rejects.toThrow('is damaged');
});

test('another master key gives no key, and a later format asks for an upgrade', async () => {
  expect(keyOf(header, newKey())).toBeUndefined();
  await expect(read([Buffer.from('stockade-backup 2\nanything')])).rejects.toThrow('Upgrade Stockade');
});
