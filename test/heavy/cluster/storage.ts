import { mkdirSync, writeFileSync } from 'node:fs';
import { AwsClient } from 'aws4fetch';
import { allOver } from '../../../src/core/all-over.ts';
import { removeAtEnd } from '../../support/machine/machine.ts';
import { startPostgres } from '../../support/postgres.ts';
import { LOOPBACK_ALIAS } from './network.ts';
import { startDaemon, WEED } from './programs.ts';

const [accessKey, secretKey] = ['test-id', 'made-up-s3-key'];
const BUCKET = 'http://127.0.0.1:8333/bucket';
/** Its sockets have fixed names there. Root's would be left in the way of the next user's SeaweedFS. */
const WITH_OWN_TMP = ['unshare', '--mount', 'sh', '-c', 'mount -t tmpfs tmpfs /tmp && exec "$@"', 'sh'];

async function startSeaweed(dir, defer) {
  mkdirSync(dir);
  const identities = [{ name: 'test', credentials: [{ accessKey, secretKey }], actions: ['Admin'] }];
  writeFileSync(`${dir}/s3.json`, JSON.stringify({ identities }));
  const flags = ['-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-master.telemetry=false', '-master.volumeSizeLimitMB=1024'];
  const command = [WEED, 'server', '-dir=.', '-volume.max=32', '-s3', '-s3.config=s3.json', ...flags];
  const weed = startDaemon(dir, defer, command, WITH_OWN_TMP);
  const client = new AwsClient({ accessKeyId: accessKey, secretAccessKey: secretKey, service: 's3', retries: 0 });
  await weed.waitUntil(async () => (await client.fetch(BUCKET, { method: 'PUT' })).ok);
}

/** What a user brings: PostgreSQL and S3. Their addresses are as pods reach them. */
export async function startStorage(dir, defer) {
  const [postgres] = await allOver([
    startPostgres().then((server) => {
      defer(removeAtEnd(server.directory));
      defer(server.stop);
      return server;
    }),
    startSeaweed(`${dir}/s3`, defer),
  ]);
  const aliased = (url) => url.replace('127.0.0.1', LOOPBACK_ALIAS);
  const secrets = { url: aliased(postgres.url), AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey };
  return { postgres, bucketUrl: aliased(BUCKET), secrets };
}
