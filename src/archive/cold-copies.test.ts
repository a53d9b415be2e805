import { Readable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { filesHolding } from '../../test/support/secrets.ts';
import { parseConfig } from '../config/load.ts';
import { decrypt, encrypt, newKey } from '../secrets/cipher.ts';
import { openStore } from '../store/store.ts';
import { ColdCopies, objectsOf } from './cold-copies.ts';
import { ColdPlaces, stateStore } from './cold-places.ts';

const { signal } = new AbortController();
const layer = () => Readable.from([Buffer.from('layer')]);

async function open(text = 'host: { reserve: { disk: 0B } }') {
  const config = parseConfig(text, '/stockade.yaml');
  const dir = scratchDirectory();
  const store = await openStore(`${dir}/db`);
  onTestFinished(() => store.close());
  const key = newKey();
  const secrets = { seal: (...given) => encrypt(key, ...given), unseal: (...given) => decrypt(key, ...given) };
  const places = new ColdPlaces(dir, () => config, undefined);
  // Nothing here outlasts a power cut, and hundreds of syncs would take long.
  return { dir, copies: new ColdCopies({ store: { ...store, sync: async () => {} }, secrets, places, owner: 'me' }) };
}

test('no trace of a destroyed key is left, however SQLite has moved the rows about', async () => {
  const { dir, copies } = await open();
  const versions = Array.from({ length: 150 }, (_, index) => `v${index}`);
  for (const version of versions) await copies.write(version, [1], layer, signal);
  const keys = versions.map((version) => copies.of(version).sealed_key);
  for (const index of versions.keys()) {
    const chosen = (index * 37) % versions.length;
    await copies.destroyKey(versions[chosen]);
    expect(filesHolding(dir, keys[chosen])).toEqual([]);
    await copies.remove(copies.leftovers()[0], signal);
  }
});

test("the folder in the state directory leaves the host's reserve free", async () => {
  const { copies } = await open('host: { reserve: { disk: 1000TiB } }');
  await expect(copies.write('v', [1], layer, signal)).rejects.toThrow(/is full .*host.reserve.disk/);
  expect(copies.all()).toEqual([]);
});

test('an object that lands after its unfinished copy was removed is removed too', async () => {
  const { dir, copies } = await open();
  await expect(copies.write('v', [1], layer, AbortSignal.abort())).rejects.toThrow('aborted');
  const [leftover] = copies.leftovers();
  await copies.remove(leftover, signal);
  await stateStore(dir).put(objectsOf(leftover)[0], layer(), signal);
  expect(copies.leftovers()).toEqual([]);
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 3_600_000 });
  onTestFinished(() => vi.useRealTimers());
  await copies.remove(copies.leftovers()[0], signal);
  expect([filesHolding(`${dir}/cold`, ''), copies.leftovers()]).toEqual([[], []]);
});
