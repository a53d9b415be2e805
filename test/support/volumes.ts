import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { Volume } from 'e2b';
import { onTestFinished } from 'vitest';

/** The SDK takes the address for a volume's content from this variable alone. Each test file has a process of its own. */
export function pointAt(server) {
  process.env.E2B_VOLUME_API_URL = server.url;
}

/** A volume for one test. Sandboxes that the test makes later are killed before it is deleted. */
export async function volumeOn(server, { name = `v${randomBytes(4).toString('hex')}`, sizeBytes } = {}) {
  pointAt(server);
  const { status, body } = await server.api('POST', '/stockade/v1/volumes', { body: { name, sizeBytes } });
  if (status !== 201) throw new Error(body.message);
  onTestFinished(() => Volume.destroy(body.id, server.sdk));
  return Volume.connect(body.id, server.sdk);
}

/** A request for content that the SDK cannot make. */
export function content(server, volume, method, route, { token = volume.token, headers, body } = {}) {
  const url = `${server.url}/volumecontent/${volume.volumeId}/${route}`;
  return fetch(url, { method, body, duplex: 'half', headers: { Authorization: `Bearer ${token}`, ...headers } });
}

/** The options of the SDK for a new key. */
export async function sdkOfKey(server, request) {
  const { body } = await server.api('POST', '/stockade/v1/keys', {
    body: { name: 'test', role: 'runner', ...request },
  });
  return { id: body.id, sdk: { ...server.sdk, apiKey: body.key } };
}

export function reloadWith(server, config) {
  server.config = config;
  writeFileSync(server.configPath, config);
  return server.cli(['reload']);
}
