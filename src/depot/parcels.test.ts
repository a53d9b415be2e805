import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { S3Mock, s3Error, s3StoreOf } from '../../test/support/s3.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { until } from '../../test/support/server.ts';
import { PART_BYTES } from '../blobs/s3-store.ts';
import { decrypt, encrypt, newKey } from '../secrets/cipher.ts';
import { openStore } from '../store/store.ts';
import { Parcels } from './parcels.ts';

const { signal } = new AbortController();

async function depot() {
  const [s3, store, key] = [await S3Mock.start(), await openStore(`${scratchDirectory()}/db`), newKey()];
  onTestFinished(() => Promise.all([s3.close(), store.close(), vi.restoreAllMocks()]));
  const secrets = { seal: (...given) => encrypt(key, ...given), unseal: (...given) => decrypt(key, ...given) };
  /** As a new leader would. */
  const open = async () => {
    const parcels = new Parcels({ store, secrets, bucket: s3StoreOf(s3) });
    await parcels.load();
    return parcels;
  };
  return { s3, open, parcels: await open(), rows: () => store.db.selectFrom('parcels').selectAll().execute() };
}

const write = (parcels, id, content) =>
  parcels.write(
    id,
    () => Readable.from([Buffer.from(content)]),
    () => ({ kind: 'memory', id, bytes: content.length }),
    signal,
  );
const read = async (parcels, id) => String(await buffer(parcels.read(id, signal)));

test('a copy is replaced only by one that is whole, and the bucket never sees what either holds', async () => {
  const { s3, open, parcels } = await depot();
  await write(parcels, 'a', 'the first');
  s3.interfere = () => s3Error(403, 'AccessDenied');
  await expect(write(parcels, 'a', 'the second')).rejects.toThrow('AccessDenied');
  s3.interfere = () => undefined;
  expect(await read(await open(), 'a')).toBe('the first');
  await write(parcels, 'a', 'the third');
  await parcels.clearLitter(signal);
  expect(await read(await open(), 'a')).toBe('the third');
  expect([...s3.objects.values()].map((object) => object.includes('third'))).toEqual([false]);
});

test('what a leader was uploading when it died is removed by the next, even if it lands late', async () => {
  const { s3, open, parcels, rows } = await depot();
  s3.interfere = ({ url }) => (url.includes('partNumber=2') ? new Promise(() => {}) : undefined);
  write(parcels, 'a', randomBytes(PART_BYTES + 1)).catch(() => {});
  await until(() => s3.requests.some((request) => request.includes('partNumber=2')), 'the second part');
  const [{ key }] = s3.uploads.values();
  await (await open()).clearLitter(signal);
  expect(s3.uploads.size).toBe(0);
  s3.objects.set(key, Buffer.from('late'));
  vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 601_000);
  await (await open()).clearLitter(signal);
  expect([s3.objects.size, await rows()]).toEqual([0, []]);
});

test('a removal needs no S3, and wins over an upload that is under way', async () => {
  const { s3, open, parcels } = await depot();
  await write(parcels, 'a', 'old');
  s3.interfere = () => parcels.remove('a');
  await expect(write(parcels, 'a', 'new')).rejects.toThrow('has been deleted');
  const next = await open();
  expect(next.labels()).toEqual([]);
  await next.clearLitter(signal);
  expect(s3.objects.size).toBe(0);
});

test("one file's object does not open as another's", async () => {
  const { s3, parcels } = await depot();
  for (const id of ['a', 'b']) await write(parcels, id, id);
  const [[name], [, other]] = s3.objects;
  s3.objects.set(name, other);
  await expect(read(parcels, 'a')).rejects.toThrow(/The memory a cannot be fetched.*is damaged/);
});
