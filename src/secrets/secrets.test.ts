import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { text } from 'node:stream/consumers';
import { createLocalJWKSet, jwtVerify } from 'jose';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { LiveConfig } from '../config/live-config.ts';
import { parseConfig } from '../config/load.ts';
import { openStore } from '../store/store.ts';
import { Secrets } from './secrets.ts';

const CONFIG = `
policies:
  coder:
    network:
      - { allow: api.test, credential: { secret: Forge, as: bearer } }
      - { allow: id.test, credential: { identity: granted, as: bearer } }`;

const operator = { id: 'k0', project: 'default', role: 'admin' };
const admin = { id: 'k1', project: 'team', role: 'admin' };
const runner = { id: 'k2', project: 'team', role: 'runner' };
const hosts = ['api.test'];
const pass = (seconds) => vi.setSystemTime(Date.now() + seconds * 1000);
afterEach(() => vi.useRealTimers());

async function setUp(configText = CONFIG) {
  const stateDir = mkdtempSync(`${tmpdir()}/stockade-test-`);
  const store = await openStore(`${stateDir}/db`);
  onTestFinished(() => store.close().then(() => rmSync(stateDir, { recursive: true })));
  const events = [];
  const audit = { recordDurably: async (event) => events.push(event), note: (event) => events.push(event) };
  const config = new LiveConfig({
    ...parseConfig(configText, 'stockade.yaml'),
    logins: { npm: { sensitive: 'login' } },
  });
  const open = () => Secrets.open({ config, store, audit, stateDir, publicUrl: () => 'https://stockade.test:8443' });
  const world = {
    ...{ store, audit, events, config, secrets: await open() },
    restart: async () => (world.secrets = await open()),
    set: (actor, name, change) => world.secrets.catalogue.set(actor, name, { hosts, ...change }),
    use(by, source, { owner = runner, host = 'api.test' } = {}) {
      const tokens = { own: { audience: 'chosen' }, taken: { audience: 'granted' } };
      const holder = { id: 's1', project: owner.project, policy: { name: 'coder' }, owner, tokens };
      return world.secrets.credential(holder, { by, source, host, port: 443 });
    },
  };
  return world;
}

test("a policy uses an admin's secret, of the sandbox's project or else the operators', and never a runner's", async () => {
  const { set, use, config } = await setUp('');
  await set(runner, 'forge', { value: 'runners' });
  await config.replace(parseConfig(CONFIG, 'stockade.yaml'));
  const forge = { secret: 'forge' };
  await expect(use('policy', forge)).rejects.toThrow('stockade secrets set forge --host api.test');
  await expect(set(runner, 'forge', { value: 'again' })).rejects.toThrow('A policy names');
  await set(operator, 'forge', { value: 'operators' });
  expect(await use('policy', forge)).toBe('operators');
  await set(admin, 'forge', { value: 'teams' });
  expect(await use('policy', forge)).toBe('teams');
  await expect(use('policy', forge, { host: 'other.test' })).rejects.toThrow('may not go to other.test');
  await expect(use('caller', forge)).rejects.toThrow('A policy names');
  expect(await use('caller', forge, { owner: admin })).toBe('teams');
});

test("a caller's rule uses its own project's secrets, for their hosts or else as the key that set them", async () => {
  const { set, use, secrets } = await setUp();
  await set(operator, 'theirs', { value: 'x' });
  await set(admin, 'listed', { value: 'listed', shared: true });
  await secrets.catalogue.create(runner, 'bare', { value: 'bare' });
  await secrets.catalogue.create(admin, 'forge', { value: 'unlisted' });
  await expect(use('caller', { secret: 'theirs' })).rejects.toThrow('no secret');
  expect(await use('caller', { secret: 'LISTED' })).toBe('listed');
  await expect(use('caller', { secret: 'listed' }, { host: 'evil.test' })).rejects.toMatchObject({ code: 'denied' });
  expect(() => secrets.requireUsable({ project: 'team', owner: runner }, 'listed', '*.api.test')).toThrow('may not go');
  expect(await use('caller', { secret: 'bare' }, { host: 'any.test' })).toBe('bare');
  await expect(use('caller', { secret: 'bare' }, { owner: admin })).rejects.toThrow('only the key that set it');
  await expect(use('policy', { secret: 'forge' })).rejects.toThrow('no admin has set for any host');
  expect(await use('policy', { login: 'npm' })).toBe('login');
  for (const source of [{ login: 'npm' }, { audience: 'granted' }])
    await expect(use('caller', source)).rejects.toThrow('Only a policy');
});

test("taking a secret out of the policies does not hand it to runners' own rules; only sharing it does", async () => {
  const { set, use, config, secrets } = await setUp();
  const forge = { secret: 'forge' };
  await set(admin, 'forge', { value: 'first' });
  await config.replace(parseConfig('', 'stockade.yaml'));
  await expect(use('caller', forge)).rejects.toThrow('--share');
  await secrets.catalogue.update(admin, 'forge', { value: 'second', hosts });
  await expect(use('caller', forge)).rejects.toThrow('--share');
  await set(admin, 'forge', { value: 'third', shared: true });
  await set(admin, 'forge', { value: 'fourth' });
  expect(await use('caller', forge)).toBe('fourth');
  await set(admin, 'forge', { value: 'fifth', shared: false });
  await expect(use('caller', forge)).rejects.toThrow('--share');
  await set(runner, 'taken', { value: 'runners', shared: true });
  await set(admin, 'taken', { value: 'admins' });
  await expect(use('caller', { secret: 'taken' })).rejects.toThrow('--share');
});

test.each(['a\r\nX-Evil: 1', 'a\n', 'a\0'])('the value %j goes in no request', async (value) => {
  const { set, use } = await setUp();
  await set(admin, 'forge', { value });
  await expect(use('policy', { secret: 'forge' })).rejects.toThrow('control character');
});

test('hosts that are edited in the database leave the value unreadable', async () => {
  const { set, use, store, restart } = await setUp();
  const secret = await set(admin, 'forge', { value: 'x' });
  await store.db
    .updateTable('secrets')
    .set({ record: JSON.stringify({ ...secret, hosts: ['evil.test'] }) })
    .execute();
  await restart();
  await expect(use('policy', { secret: 'forge' }, { host: 'evil.test' })).rejects.toThrow('has been changed');
});

test("a project's secrets are bounded, and one that is full can still change them", async () => {
  const { set, store, restart } = await setUp();
  const first = await set(runner, 'first', { value: 'x' });
  const rows = Array.from({ length: 9999 }, (_, n) => ({
    id: `s${n}`,
    record: JSON.stringify({ ...first, id: `s${n}`, name: `s${n}` }),
    sealed: '',
  }));
  await store.db.insertInto('secrets').values(rows).execute();
  await restart();
  await expect(set(runner, 'more', { value: 'x' })).rejects.toThrow('the limit');
  expect((await set(runner, 'first', { value: 'y' })).version).toBe(2);
});

test('a change that cannot be recorded is not made', async () => {
  const { set, use, audit, secrets } = await setUp();
  await set(admin, 'forge', { value: 'first' });
  audit.recordDurably = () => Promise.reject(new Error('full'));
  await expect(set(admin, 'forge', { value: 'second' })).rejects.toThrow('full');
  await expect(secrets.catalogue.remove(admin, 'forge')).rejects.toThrow('full');
  expect(await use('policy', { secret: 'forge' })).toBe('first');
});

test('a token says who chose its audience, and a rotated key is published for as long as its tokens last', async () => {
  const { use, secrets } = await setUp();
  const verify = async (token) =>
    (await jwtVerify(token, createLocalJWKSet({ keys: await secrets.identity.publicKeys() }))).payload;
  const granted = await use('policy', { audience: 'granted' });
  await secrets.rotate('identity', 'k0');
  const sub = 'spiffe://stockade.test/project/team/sandbox/s1';
  expect(await verify(granted)).toMatchObject({ sub, aud: 'granted', granted_by: 'policy', policy: 'coder' });
  expect(await verify(await use('caller', { token: 'own' }))).toMatchObject({
    sub,
    aud: 'chosen',
    granted_by: 'caller',
  });
  for (const owner of [runner, admin])
    await expect(use('caller', { token: 'taken' }, { owner })).rejects.toThrow('A policy grants');
  await expect(use('caller', { token: 'constructor' })).rejects.toThrow('was not made with');
  pass(290);
  await verify(granted);
  pass(20);
  await expect(verify(granted)).rejects.toThrow('"exp"');
  pass(60);
  expect(await secrets.identity.publicKeys()).toEqual([expect.not.objectContaining({ d: expect.anything() })]);
});

/** A secret that is renewed at a mock endpoint. `answer` gets the number of the call. */
async function withEndpoint(renewal, answer) {
  const world = await setUp();
  const calls = [];
  const server = createServer(async (request, response) => {
    calls.push({
      login: request.headers.authorization,
      ...Object.fromEntries(new URLSearchParams(await text(request))),
    });
    const reply = await answer(calls.length, response);
    response.end(typeof reply === 'string' ? reply : JSON.stringify(reply));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close());
  const url = `http://127.0.0.1:${server.address().port}/token`;
  const defaults = { url, grant: 'client_credentials', clientId: 'me', clientAuth: 'basic' };
  await world.set(operator, 'forge', { value: 'p:w', renewal: { ...defaults, ...renewal } });
  return Object.assign(world, { calls, token: () => world.use('policy', { secret: 'forge' }) });
}

test('many requests share one renewal, and the next comes ahead of expiry', async () => {
  const { token, calls, secrets } = await withEndpoint({ scope: 'a b' }, (n) => ({
    access_token: `t${n}`,
    expires_in: '1000',
  }));
  expect(await Promise.all([token(), token(), token()])).toEqual(['t1', 't1', 't1']);
  pass(600);
  expect(await token()).toBe('t1');
  await secrets.close();
  expect(calls).toEqual([{ login: `Basic ${btoa('me:p%3Aw')}`, grant_type: 'client_credentials', scope: 'a b' }]);
  pass(200);
  expect(await token()).toBe('t1');
  await secrets.close();
  expect(await token()).toBe('t2');
  pass(1000);
  expect(await token()).toBe('t3');
});

test('a refresh token that is replaced survives a restart, even from a reply with no access token', async () => {
  const renewal = { grant: 'refresh_token', clientAuth: 'body', clientSecret: 'cs' };
  const { token, calls, restart } = await withEndpoint(renewal, (n) => ({
    access_token: n > 1 && `t${n}`,
    refresh_token: `r${n}`,
  }));
  await expect(token()).rejects.toThrow('sent no access token');
  await restart();
  expect(await token()).toBe('t2');
  await restart();
  expect(await token()).toBe('t3');
  expect(calls.map((call) => call.refresh_token)).toEqual(['p:w', 'r1', 'r2']);
  expect(calls[2]).toEqual({ grant_type: 'refresh_token', refresh_token: 'r2', client_id: 'me', client_secret: 'cs' });
});

test('a secret that is deleted during its renewal is neither sent nor brought back', async () => {
  const world = await withEndpoint({ grant: 'refresh_token' }, async () => {
    await world.secrets.catalogue.remove(operator, 'forge');
    return { access_token: 't', refresh_token: 'r' };
  });
  await expect(world.token()).rejects.toThrow('no admin has set');
  expect((await world.restart()).catalogue.list(operator)).toEqual([]);
});

test.each([
  [400, { error: 'invalid_grant', error_description: 'ECHO' }, 'answered 400, invalid_grant'],
  [500, { error: 'ECHO' }, 'answered 500'],
  [307, { access_token: 'ECHO' }, 'answered 307'],
  [200, 'ECHO', 'sent no access token'],
  [200, { access_token: 'ECHO', padding: 'x'.repeat(300_000) }, 'sent too long a reply'],
])('failed renewal %# denies, quotes nothing, and is not retried at once', async (status, body, message) => {
  const { token, calls, events } = await withEndpoint({}, (n, response) => {
    response.writeHead(n > 1 ? 200 : status, { Location: '/elsewhere' });
    return n > 1 ? { access_token: 'good' } : body;
  });
  pass(0);
  for (const _ of [1, 2]) await expect(token()).rejects.toThrow(new RegExp(`its token endpoint ${message}$`));
  expect(calls).toHaveLength(1);
  expect(events.at(-1).message).toContain(message);
  expect(JSON.stringify(events)).not.toMatch(/ECHO|p:w/);
  pass(6);
  expect(await token()).toBe('good');
});
