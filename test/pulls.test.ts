import { randomBytes } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { Sandbox } from 'e2b';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { FrameDecoder } from '../src/core/frames.ts';
import { MiB } from '../src/core/units.ts';
import { auditOf, output, useServer } from './support/fixtures.ts';
import { useRegistry } from './support/mock-registry.ts';
import { digestOf, dockerSave, hostProgram, makeImage, ociLayout, tarOf } from './support/oci-image.ts';
import { useResolver, useTestHosts } from './support/outside.ts';
import { run, until } from './support/server.ts';
import { useAuthority } from './support/upstream.ts';

const PASSWORD = randomBytes(12).toString('hex');
const login = { username: 'me', password: PASSWORD };
const address = useTestHosts();
const ca = useAuthority();
const resolver = await useResolver({ 'public.test': address(1) });
const far = await useRegistry({ name: 'public.test', host: address(1), tls: ca.issue('public.test') });
const near = await useRegistry();
const locked = await useRegistry({ login: `me:${PASSWORD}` });
const unlisted = await useRegistry();

const shell = await tarOf(hostProgram('/bin/sh'));
/** An image that no other test has, with these files over a shell. */
const imageOf = (files, config) => makeImage({ layers: [shell, { unique: randomBytes(8), ...files }], config });
const pinned = await imageOf({});

const server = useServer({
  config: `
    pools: []
    trust: ["${ca.path}"]
    gate: { proxy: none, resolvers: ["${resolver.address}"] }
    images:
      maxSize: 64MiB
      hosts: { "${near.name}": { plainHttp: true }, "${locked.name}": { plainHttp: true } }
    policies:
      picky: { images: ["${near.name}/approved/*", "${near.name}/pinned@${pinned.digest}"] }`,
});

beforeEach(() => {
  for (const registry of [far, near, locked]) registry.intercept = undefined;
});

/** Builds a template of nothing but this source, and gives its reference, or the error, with the log. */
async function build(source, { key = server.key, signal, login, ...more } = {}) {
  const from = typeof source === 'string' ? { type: 'image', reference: source, login } : source;
  const body = JSON.stringify({ plan: { stages: [{ label: 'FROM', source: from, steps: [] }] }, ...more });
  const headers = { 'X-API-Key': key, 'Content-Type': 'application/json' };
  const response = await fetch(`${server.url}/stockade/v1/builds`, { method: 'POST', headers, body, signal });
  if (!response.ok) throw new Error(await response.text());
  const frames = [...new FrameDecoder(MiB).push(Buffer.from(await response.arrayBuffer()))];
  const { kind, value } = frames.at(-1);
  const log = frames.flatMap((frame) => frame.value?.message ?? []).join('\n');
  return { ...(kind === 'error' ? { error: value.message } : value), log };
}

async function built(source, options) {
  const result = await build(source, options);
  expect(result.error).toBeUndefined();
  return result;
}

async function inside({ reference }, command, options) {
  const sandbox = await Sandbox.create(reference, { ...server.sdk, ...options });
  onTestFinished(() => sandbox.kill());
  return output(sandbox, command);
}

/** What a registry is asked for while `work` runs. */
async function requestsOf(registry, work) {
  const from = registry.received.length;
  await work();
  return registry.received.slice(from).map(({ method, url }) => `${method} ${url.split('/').at(-2)}`);
}

const downloadsOf = (registry, { digest }) => registry.received.filter(({ url }) => url.endsWith(digest)).length;
const topLayer = ({ manifest }) => manifest.layers.at(-1);
async function filesHolding(...texts) {
  const { status, stdout } = await run('grep', ['-rlF', '-D', 'skip', texts.join('\n'), server.dataDir]);
  expect(status).toBeLessThan(2);
  return stdout;
}

const READ = 'read -r text < /said; echo "$text"';

describe('a pull', () => {
  test("applies an image's layers in order, keeps its settings, and is on record", async () => {
    const first = { 'srv/old': '', 'srv/kept': '', 'opt/hidden': '', said: 'first\n' };
    const second = {
      'srv/.wh.old': '',
      'opt/.wh..wh..opq': '',
      'opt/new': '',
      said: { content: 'second\n', uid: 7, mode: 0o600 },
    };
    const config = { Env: ['GREETING=hello'], User: '7', WorkingDir: '/srv', Entrypoint: ['sh'], Cmd: ['-c', 'true'] };
    const image = await makeImage({ layers: [shell, first, {}, second], config });
    const result = await built(near.push('app:1', image));
    expect(result).toMatchObject({ entrypoint: ['sh'], cmd: ['-c', 'true'], workdir: '/srv' });
    expect(await inside(result, `echo $GREETING $PWD * /opt/*; ${READ}`)).toBe('hello /srv kept /opt/new\nsecond\n');
    const events = (await auditOf(server, 'type=image.pull')).map(({ details }) => details);
    expect(events).toContainEqual(
      expect.objectContaining({ step: 'unpack', origin: `${near.name}/app@${image.digest}` }),
    );
  });

  test("of E2B's default image gives the built-in one", async () => {
    const asked = resolver.asked.length;
    expect(await inside(await built('docker.io/e2bdev/base:latest'), 'python3 -c "print(1)"')).toBe('1\n');
    expect(resolver.asked).toHaveLength(asked);
  });

  test('from a private registry needs the line that its refusal gives', async () => {
    const { error } = await build(unlisted.push('app', pinned));
    expect(error).toContain(`images: { hosts: { "${unlisted.name}": { plainHttp: true } } }`);
    expect(unlisted.connections).toBe(0);
    expect(JSON.stringify(await auditOf(server, 'type=image.pull'))).toContain(`Could not get ${unlisted.name}/app`);
  });

  test('keeps nothing of a layer that was swapped for another', async () => {
    const image = await imageOf({ said: 'real\n' });
    const reference = near.push('swapped', image);
    const swapped = gzipSync(await tarOf({ said: 'fake\n' }));
    near.intercept = (response, { url }) => url.endsWith(topLayer(image).digest) && response.end(swapped);
    expect((await build(reference)).error).toContain('does not have that digest');
    near.intercept = undefined;
    expect(await inside(await built(reference), READ)).toBe('real\n');
  });

  test('stops at the limit of size, for all layers together', async () => {
    const zeros = (name) => ({ [name]: Buffer.alloc(40 * MiB, 1) });
    const unpacked = await makeImage({ layers: [zeros('a'), zeros('b')] });
    expect((await build(near.push('bomb', unpacked))).error).toContain('images: { maxSize: 128MiB }');
    const sent = await makeImage({ layers: [{ a: 'x' }], edit: ({ layers }) => (layers[0].size = 65 * MiB) });
    expect((await build(near.push('large', sent))).error).toContain('larger than 64MiB');
    expect(downloadsOf(near, topLayer(sent))).toBe(0);
  });
});

describe('the cache', () => {
  test('asks nothing for a digest or a fresh public tag, and otherwise once', async () => {
    const image = await imageOf({});
    const [tag, ours] = [far.push('app:1', image), near.push('app:2', image)];
    const byDigest = `${near.name}/app@${image.digest}`;
    for (const reference of [tag, ours, byDigest]) await built(reference);
    expect(await requestsOf(far, () => built(tag))).toEqual([]);
    expect(await requestsOf(near, () => built(byDigest))).toEqual([]);
    expect(await requestsOf(near, () => built(ours))).toEqual(['HEAD manifests']);
    expect(await requestsOf(far, () => built(tag, { pull: true }))).toEqual(['HEAD manifests']);
    expect(downloadsOf(near, topLayer(image))).toBe(0);
  });

  test('follows a tag that has moved, and fetches only what is new over an image that it has', async () => {
    const old = await imageOf({ said: 'old\n', gone: '' });
    await built(near.push('moving', old));
    const next = await makeImage({ layers: [...old.tars, { said: 'new\n', '.wh.gone': '' }] });
    const result = await built(near.push('moving', next));
    expect(await inside(result, `${READ}; echo /gon*`)).toBe('new\n/gon*\n');
    expect(downloadsOf(near, topLayer(old))).toBe(1);
  });

  test('stands in for a registry that is down, but not for one that says no, and outlasts the server', async () => {
    const reference = near.push('fragile', await imageOf({ said: 'kept\n' }));
    await built(reference);
    await server.signal('SIGKILL');
    await server.start();
    near.intercept = (response) => response.socket.destroy();
    const result = await built(reference);
    expect(result.log).toContain(`Going on with ${reference}:latest as it was`);
    expect(await inside(result, READ)).toBe('kept\n');
    expect((await build(reference, { pull: true })).error).toContain('cannot be reached');
    near.intercept = (response) => response.writeHead(404).end();
    expect((await build(reference)).error).toContain('There is no image');
  });

  test('downloads an image once for pulls at the same time, even if the first gives up', async () => {
    const image = await imageOf({});
    const reference = near.push('shared', image);
    const manifests = () => near.received.filter(({ url }) => url.includes('/shared/manifests/')).length;
    near.intercept = (_, { url }) => url.endsWith(topLayer(image).digest);
    const stop = new AbortController();
    const first = build(reference, { name: 'first', signal: stop.signal }).catch(() => {});
    await until(() => downloadsOf(near, topLayer(image)) === 1, 'the first to stall');
    near.intercept = undefined;
    const others = ['second', 'third'].map((name) => built(reference, { name }));
    await until(() => manifests() > 1, 'another to arrive');
    stop.abort();
    const logs = (await Promise.all([...others, first])).map((result) => result?.log).join();
    expect(logs).toContain('Waiting for another pull');
    expect(downloadsOf(near, topLayer(image))).toBe(2);
  });

  test('serves no other project, and no caller whose login is wrong, and the login is kept nowhere', async () => {
    const image = await imageOf({});
    const reference = locked.push('private', image);
    const byDigest = `${locked.name}/private@${image.digest}`;
    for (const each of [reference, byDigest]) await built(each, { login });
    expect((await build(byDigest)).error).toContain('needs a login');
    expect((await build(reference, { login: { ...login, password: 'x' } })).error).toContain('refused the login');

    await server.cli(['projects', 'set', 'other']);
    const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { project: 'other' } })).body;
    locked.intercept = (response) => response.writeHead(503).end();
    for (const each of [reference, byDigest]) expect((await build(each, { key })).error).toContain('503');
    // It knows the digests, and has a registry of its own that lacks the layer.
    const claimed = near.push('claimed', { ...image, blobs: new Map([...image.blobs].slice(0, -1)) });
    expect((await build(claimed, { key })).error).toContain('The registry lacks');
    locked.intercept = undefined;
    await built(reference, { key, login });
    expect(downloadsOf(locked, topLayer(image))).toBe(2);

    const forms = [PASSWORD, btoa(`me:${PASSWORD}`)];
    expect(await filesHolding(...forms)).toBe('');
    for (const form of forms) expect(server.log).not.toContain(form);
  });
});

test('a layer may be empty or lack its end mark, and an image may have none', async () => {
  const unended = (await tarOf({ said: 'short\n' })).subarray(0, 512 + 6);
  const image = await makeImage({ layers: [shell, Buffer.alloc(0), unended] });
  expect(await inside(await built(near.push('odd', image)), READ)).toBe('short\n');
  await built(near.push('nothing', await makeImage()));
});

describe('a policy that limits images', () => {
  const options = { policy: 'picky' };

  test('is asked before the registry is, and again when the digest is known', async () => {
    const image = await imageOf({});
    const refusals = await requestsOf(near, async () => {
      expect((await build(near.push('stray', image), options)).error).toContain(
        `add under images:  - "${near.name}/stray"`,
      );
      expect((await build(`${near.name}/pinned@${image.digest}`, options)).error).toContain(
        'is denied by policy "picky"',
      );
    });
    expect(refusals).toEqual([]);
    const moved = near.push('pinned', image);
    expect(await requestsOf(near, () => build(moved, options))).toEqual(['GET manifests']);
    await built(moved);
    expect((await build(moved, options)).error).toContain(`- "${near.name}/pinned@${image.digest}"`);
    await built(near.push('pinned', pinned), options);
  });

  test('holds at create, and is not met by the same image from elsewhere', async () => {
    const image = await imageOf({ said: 'yes\n' });
    const metadata = { 'stockade.policy': 'picky' };
    const stray = await built(near.push('elsewhere', image));
    await expect(inside(stray, 'true', { metadata })).rejects.toThrow(
      `${near.name}/elsewhere@${image.digest} is denied`,
    );
    expect((await build(`${near.name}/approved/app@${image.digest}`, options)).error).toContain('There is no image');
    expect(await inside(await built(near.push('approved/app', image)), READ, { metadata })).toBe('yes\n');
  });
});

test.each([
  ["Docker's old layout", dockerSave],
  ["OCI's layout, gzipped", async (image) => gzipSync(await ociLayout(image))],
])('an archive in %s becomes a template', async (_, save) => {
  const body = await save(await imageOf({ said: 'saved\n' }));
  const upload = digestOf(body).slice('sha256:'.length);
  await fetch(`${server.url}/stockade/v1/uploads/${upload}`, {
    method: 'PUT',
    headers: { 'X-API-Key': server.key },
    body,
  });
  expect(await inside(await built({ type: 'archive', upload }), READ)).toBe('saved\n');
  expect((await build({ type: 'archive', upload }, { policy: 'picky' })).error).toContain('- "archive"');
});

test("prune empties the cache for good, and leaves none of an image's variables", async () => {
  const marker = randomBytes(12).toString('hex');
  const image = await imageOf({}, { Env: [`TOKEN=${marker}`] });
  const reference = near.push('pruned', image);
  await built(reference);
  expect((await server.cli(['prune'])).status).toBe(0);
  expect(await filesHolding(marker)).toBe('');
  await server.signal('SIGKILL');
  await server.start();
  await built(reference);
  expect(downloadsOf(near, topLayer(image))).toBe(2);
});
