import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { sha256 } from '../../src/core/ids.ts';
import { output, sandboxOn } from './fixtures.ts';
import { until } from './server.ts';

export const STORAGE_POLICIES = `
pools: []
policies:
  small: { storage: { quota: 1MiB } }
  none: { models: { allow: [openai/*] } }
  large: { storage: { quota: 1GiB } }
  brief: { storage: { quota: 1MiB }, retention: { history: 1s } }
`;

/** For a shell inside: `ask PATH`, `url METHOD KEY [MORE JSON]`, `code CURL-ARGUMENTS` and `put KEY BYTES`. */
const FUNCTIONS = `
ask() { path=$1; shift; curl -s -H "Authorization: Bearer $SESSION_TOKEN" "$@" "$CONTROL_PLANE_URL$path"; }
url() { ask /objects/url -d "{\\"method\\":\\"$1\\",\\"key\\":\\"$2\\"$3}" | cut -d'"' -f4; }
code() { curl -s -o /dev/null -w '%{http_code}\\n' "$@"; }
put() { head -c $2 /dev/zero | code -T - "$(url PUT $1)"; }
`;

export const shell = async (sandbox, script, envs) => (await output(sandbox, FUNCTIONS + script, { envs })).trim();

export async function signed(server, session, method, key, { apiKey, ...more } = {}) {
  const path = `/stockade/v1/objects/${session}/url`;
  const { status, body } = await server.api('POST', path, { body: { method, key, ...more }, key: apiKey });
  if (status !== 200) throw new Error(`${status} ${body.message}`);
  return body.url;
}

export const upload = async (server, session, key, body) =>
  fetch(await signed(server, session, 'PUT', key), { method: 'PUT', body, duplex: 'half' });

export const download = async (server, session, key, headers) =>
  fetch(await signed(server, session, 'GET', key), { headers });

/** An upload that has sent `first`, and waits for `end` or `cut`. */
export function slowUpload(server, session, key, first) {
  let controller;
  const body = new ReadableStream({ start: (given) => void (controller = given) });
  controller.enqueue(first);
  const status = upload(server, session, key, body).then(
    (reply) => reply.status,
    () => 'cut',
  );
  return { status, end: () => controller.close(), cut: () => controller.error(new Error('cut')) };
}

/** What holds whatever is behind the URLs. `count` gives how many things the store holds, unfinished ones too. */
export function objectsContract(server, count) {
  test('inputs go in and results come out whole, in ranges too, and deletion leaves nothing', async () => {
    const before = await count();
    const sandbox = await sandboxOn(server, { policy: 'large' });
    const id = sandbox.sandboxId;
    const input = randomBytes(17 * 2 ** 20);
    const stored = await (await upload(server, id, 'in/put', input)).json();
    expect(stored).toMatchObject({ key: 'in/put', bytes: input.length, sha256: sha256(input) });
    await shell(sandbox, 'curl -sf "$(url GET in/put)" | curl -sf -T - "$(url PUT out)"; put empty 0');
    const bytesOf = async (...args) => Buffer.from(await (await download(server, id, ...args)).arrayBuffer());
    expect(sha256(await bytesOf('out'))).toBe(sha256(input));
    expect(await bytesOf('empty')).toHaveLength(0);
    const ranges = { '5-9': [5, 10], '-4': [-4], '17825790-99999999': [17_825_790], '7-9000000': [7, 9_000_001] };
    for (const [range, slice] of Object.entries(ranges))
      expect(sha256(await bytesOf('out', { Range: `bytes=${range}` })), range).toBe(sha256(input.subarray(...slice)));
    expect((await download(server, id, 'out', { Range: 'bytes=99999999-' })).status).toBe(416);
    expect((await download(server, id, 'out', { Range: 'bytes=0-0', 'If-Range': '"old"' })).status).toBe(200);
    await upload(server, id, 'in/put', 'replaced');
    expect(await count()).toBe(before + 3);
    expect(await shell(sandbox, 'code -X DELETE "$(url DELETE out)"; code "$(url GET out)"')).toBe('204\n404');
    expect(await count()).toBe(before + 2);
    expect((await server.api('DELETE', `/stockade/v1/objects/${id}`)).body).toMatchObject({ count: 2, bytes: 8 });
    expect(await count()).toBe(before);
  });

  test('an upload that is cut, by its sender or by kill -9, leaves the old object and nothing else', async () => {
    const { sandboxId: id } = await sandboxOn(server, { policy: 'large' });
    await upload(server, id, 'kept', 'old');
    const before = await count();
    const restart = () => server.signal('SIGKILL').then(() => server.start());
    for (const cut of [(slow) => slow.cut(), restart]) {
      const slow = slowUpload(server, id, 'kept', randomBytes(9 * 2 ** 20));
      await until(async () => (await count()) > before, 'the upload to begin');
      await cut(slow);
      await until(async () => (await count()) === before, 'its remains to go');
      expect(await (await download(server, id, 'kept')).text()).toBe('old');
    }
  });
}
