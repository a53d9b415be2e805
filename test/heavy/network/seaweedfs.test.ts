import { writeFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { AwsClient } from 'aws4fetch';
import { beforeAll, describe, expect, test } from 'vitest';
import { objectStoreContract } from '../../contract/object-store.ts';
import { archive, deleteSnapshot, outputFrom, snapshotOf } from '../../support/archive.ts';
import { ownServer, useServer } from '../../support/fixtures.ts';
import { objectsContract, STORAGE_POLICIES } from '../../support/objects.ts';
import { s3StoreOf } from '../../support/s3.ts';
import { until } from '../../support/server.ts';
import { stored } from '../../support/state.ts';
import { useDaemon } from './host-programs.ts';

/** Debian has no S3 server. `test/heavy/run` puts this one here. */
const WEED = '/var/cache/stockade-test/seaweedfs/bin/weed';
const ORIGIN = 'http://127.0.0.1:8333';

describe('SeaweedFS', () => {
  const daemon = useDaemon('daemon', 'SIGKILL');
  const [accessKey, secretKey] = ['test-id', 'test/secret+key'];
  const env = { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey };
  const client = new AwsClient({ accessKeyId: accessKey, secretAccessKey: secretKey, service: 's3', retries: 0 });
  const config = `coldStorage: { s3: { url: "${ORIGIN}/bucket", prefix: some/folder } }`;
  const listed = async (query) =>
    (await (await client.fetch(`${ORIGIN}/bucket?${query}`)).text()).split('<Key>').length - 1;

  beforeAll(async () => {
    const identities = [{ name: 'test', credentials: [{ accessKey, secretKey }], actions: ['Admin'] }];
    writeFileSync(`${daemon.dir}/s3.json`, JSON.stringify({ identities }));
    const flags = ['-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-master.telemetry=false', '-master.volumeSizeLimitMB=64'];
    await daemon.start(
      [WEED, 'server', '-dir=.', '-volume.max=32', '-s3', '-s3.config=s3.json', ...flags],
      'S3 API Server',
    );
    const makeBucket = () =>
      client.fetch(`${ORIGIN}/bucket`, { method: 'PUT' }).then(
        ({ ok }) => ok,
        () => false,
      );
    await until(makeBucket, 'the bucket');
  });

  objectStoreContract(() => ({
    store: s3StoreOf({ config, env }),
    count: async () => (await listed('list-type=2')) + (await listed('uploads')),
  }));

  test("a server's snapshot goes there, comes back and is deleted", async () => {
    const server = await ownServer({ config: `pools: []\n${config}`, env });
    await snapshotOf(server, 'large', 'head -c 40M /dev/urandom >/large; sha256sum /large >/sum');
    expect((await archive(server, 'large')).status).toBe(200);
    expect([stored(server), await listed('list-type=2')]).toEqual([{}, 1]);
    expect(await outputFrom(server, 'large', 'sha256sum -c /sum')).toBe('/large: OK\n');
    await deleteSnapshot(server, 'large');
    expect(await listed('list-type=2')).toBe(0);
  });

  describe("behind sessions' objects", () => {
    const server = useServer({ config: STORAGE_POLICIES + config.replace('coldStorage', 'objects'), env });
    objectsContract(server, async () => (await listed('list-type=2')) + (await listed('uploads')));
  });

  test('a wrong secret key is refused', async () => {
    const store = s3StoreOf({ config, env }, { AWS_SECRET_ACCESS_KEY: 'wrong' });
    const put = store.put('a/b', Readable.from([Buffer.of(1)]), new AbortController().signal);
    await expect(put).rejects.toThrow('Check the secret key');
  });
});
