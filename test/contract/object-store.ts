import { randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { PART_BYTES } from '../../src/blobs/s3-store.ts';

const { signal } = new AbortController();

/** `make` gives an empty store, and a function that counts its objects and unfinished uploads. */
export function objectStoreContract(make) {
  test.each([1, PART_BYTES, 2 * PART_BYTES + 1])('an object of %i bytes comes back, and is removed', async (size) => {
    const { store, count } = await make();
    const content = randomBytes(size);
    await store.put('owner/copy.0', Readable.from([content]), signal);
    expect((await buffer(store.get('owner/copy.0', signal))).equals(content)).toBe(true);
    await store.remove('owner/copy.0', signal);
    await store.remove('owner/copy.0', signal);
    await expect(buffer(store.get('owner/copy.0', signal))).rejects.toMatchObject({ code: 'not_found' });
    expect(await count()).toBe(0);
  });

  test('what a broken put has left is removed, and that of a longer name is not', async () => {
    const { store, count } = await make();
    async function* broken() {
      yield Buffer.alloc(PART_BYTES + 1);
      throw new Error('lost');
    }
    for (const name of ['owner/copy.1', 'owner/copy.10'])
      await expect(store.put(name, broken(), signal)).rejects.toThrow('lost');
    await store.remove('owner/copy.1', signal);
    expect(await count()).toBe(1);
    await store.remove('owner/copy.10', signal);
    expect(await count()).toBe(0);
  });
}
