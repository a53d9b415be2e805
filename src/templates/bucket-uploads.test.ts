import { readdirSync, readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { S3Mock, s3StoreOf } from '../../test/support/s3.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { openStore } from '../store/store.ts';
import { BucketUploads } from './bucket-uploads.ts';

async function newCluster() {
  const s3 = await S3Mock.start();
  const store = await openStore(`${scratchDirectory()}/db`);
  onTestFinished(() => store.close().finally(() => s3.close()));
  const config = { current: { build: { maxUploadBytes: 10 } } };
  async function lead(stateDir = scratchDirectory()) {
    const uploads = new BucketUploads({ stateDir, store, config, storage: { requireRoom() {} } }, s3StoreOf(s3));
    await uploads.load();
    return uploads;
  }
  return { s3, lead, contents: () => [...s3.objects.values()].map(String) };
}

test('the next leader has an upload, and nothing of one that was refused or under way', async () => {
  const { s3, lead, contents } = await newCluster();
  const first = await lead();
  await first.put('acme', 'a', [Buffer.from('whole')]);
  await expect(first.put('acme', 'b', [Buffer.alloc(11)])).rejects.toThrow('build.maxUpload');
  s3.interfere = ({ method, url }) => {
    if (method !== 'PUT') return undefined;
    s3.objects.set(url.replace('/bucket/', ''), 'unanswered');
    return new Promise(() => {});
  };
  first.put('acme', 'c', [Buffer.from('cut')]).catch(() => {});
  await vi.waitFor(() => expect(contents()).toHaveLength(2));
  const scratch = scratchDirectory();
  const second = await lead(scratch);
  expect(contents()).toEqual(['whole']);
  expect(await second.withFile('acme', 'a', async (path) => readFileSync(path, 'utf8'))).toBe('whole');
  expect(readdirSync(scratch)).toEqual([]);
  expect(() => second.require('other', 'a')).toThrow('have not been uploaded');
  await second.cache.drop(() => true);
  expect(contents()).toEqual([]);
});

test('an upload that is replaced goes once its last reader has ended', async () => {
  const { lead, contents } = await newCluster();
  const uploads = await lead();
  await uploads.put('acme', 'a', [Buffer.from('old')]);
  const reading = uploads.read('acme', 'a');
  await reading.next();
  await Promise.all([1, 2].map(() => uploads.put('acme', 'a', [Buffer.from('new')])));
  expect(contents()).toEqual(['old', 'new']);
  await reading.next();
  expect([contents(), await text(uploads.read('acme', 'a'))]).toEqual([['new'], 'new']);
});
