import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import WebSocket from 'ws';
import { Stockade } from '../src/client/index.ts';
import { auditOf, useServer } from './support/fixtures.ts';
import { startApp } from './support/preview-app.mjs';
import { until } from './support/server.ts';
import { ask } from './support/serving.ts';

const configWith = (previews) => `pools: []\npolicies: { shown: { previews: ${previews}, deploy: allow } }`;
const server = useServer({ config: configWith('public') });
const clientOf = (key = server.key) => new Stockade({ url: server.url, key });
const newKey = async (body) => (await server.api('POST', '/stockade/v1/keys', { body })).body;
const closed = (socket) => new Promise((done) => socket.on('error', () => {}).once('close', done));
const withToken = (token) => ({ 'E2B-Traffic-Access-Token': token });
const visit = ({ url }, path, headers) => ask(server, new URL(url).host, path, headers);
const statusOf = async (...args) => (await visit(...args)).status;

let deployments;
let source;
let app;
let token;
const deploy = (name, more) =>
  deployments.deploy({ name, sandbox: source.sandboxId, command: ['node', 'app.js'], port: 3000, drainMs: 0, ...more });

beforeAll(async () => {
  ({ deployments } = clientOf());
  source = await startApp(await server.create());
  app = await deploy('app');
  token = await deployments.token('app');
});

async function webSocket({ url }, headers) {
  const socket = new WebSocket(server.url, { headers: { Host: new URL(url).host, ...headers } });
  await once(socket, 'open');
  onTestFinished(() => socket.terminate());
  return socket;
}

const follow = (link) => visit(link, link.url.slice(new URL(link.url).origin.length));
const cookieFrom = async (link) => ({ Cookie: (await follow(link)).headers['set-cookie'][0].split(';')[0] });

describe('the address', () => {
  test("needs the deployment's own token, which the app never sees", async () => {
    expect(app).toMatchObject({ url: `http://app--default.sbx.localhost:${server.port}`, access: 'token' });
    for (const headers of [{}, withToken(source.trafficAccessToken), { 'X-API-Key': server.key }])
      expect(await statusOf(app, '/', headers)).toBe(403);
    const sent = { ...withToken(token), Authorization: `Bearer ${token}`, Cookie: 'a=1; stockade-preview=x' };
    const reply = await visit(app, '/seen?Set-Cookie=b%3D2;Domain%3Dsbx.localhost', sent);
    expect(reply.text).not.toContain(token);
    expect(JSON.parse(reply.text).headers).toMatchObject({ host: new URL(app.url).host, cookie: 'a=1' });
    expect(reply.headers).toMatchObject({ 'set-cookie': ['b=2'], 'cache-control': 'private' });
    expect(await auditOf(server, 'type=preview.request')).toMatchObject([
      { actor: 'token', project: 'default', details: { deployment: 'app', path: '/seen' } },
    ]);
  });

  test('never leads to the API, and names nothing else', async () => {
    const { text } = await visit(app, '/stockade/v1/keys', { ...withToken(token), 'X-API-Key': server.key });
    expect(JSON.parse(text).url).toBe('/stockade/v1/keys');
    const at = async (label) => (await ask(server, `${label}.sbx.localhost`, '/', withToken(token))).status;
    const labels = ['APP--Default', 'app--other', 'other--default', 'app', 'x.app--default', `3000-${app.sandbox}`];
    expect(await Promise.all(labels.map(at))).toEqual([200, 404, 404, 400, 400, 502]);
  });

  test('carries streams and WebSockets', async () => {
    const headers = { Host: new URL(app.url).host, ...withToken(token) };
    const sent = request(`${server.url}/events`, { headers, agent: false }).end();
    const [response] = await once(sent, 'response');
    expect(String(await once(response, 'data'))).toBe('first');
    sent.destroy();
    const socket = await webSocket(app, withToken(token));
    socket.send('hi');
    expect(String((await once(socket, 'message'))[0])).toBe('echo hi');
    await expect(webSocket(app, {})).rejects.toThrow('403');
  });

  test("can be named in a header on the API's host, where its reply has no rights", async () => {
    const reply = await fetch(`${server.url}/?Set-Cookie=a%3D1`, {
      headers: { 'Stockade-Deployment': app.label, ...withToken(token) },
    });
    expect([reply.headers.get('content-security-policy'), reply.headers.get('set-cookie')]).toEqual(['sandbox', null]);
    const { headers } = await reply.json();
    expect([headers.host, headers['stockade-deployment']]).toEqual([new URL(app.url).host, undefined]);
  });
});

describe('a public one', () => {
  test('is so only by the policy, and a reload shuts it with its connections', async () => {
    const shown = await deploy('shown', { policy: 'shown' });
    expect([shown.access, await statusOf(shown)]).toEqual(['public', 200]);
    expect((await fetch(server.url, { headers: { 'Stockade-Deployment': shown.label } })).status).toBe(403);
    const gone = closed(await webSocket(shown, {}));
    writeFileSync(server.configPath, configWith('token'));
    expect((await server.cli(['reload'])).status).toBe(0);
    await gone;
    expect([(await deployments.get('shown')).access, await statusOf(shown)]).toEqual(['token', 403]);
    const asked = deployments.deploy({ name: 'shown', network: { allowPublicTraffic: true } });
    await expect(asked).rejects.toThrow('allows no public previews');
    await deployments.remove('shown');
    expect(await statusOf(shown)).toBe(404);
  });

  test('still needs its token on a port that is never public, and a request without it wakes nothing', async () => {
    const command = ['node', '-e', 'http.createServer((_, reply) => reply.end()).listen(9222)'];
    const cdp = await deploy('cdp', { command, port: 9222, idleMs: 100, network: { allowPublicTraffic: true } });
    await until(async () => (await deployments.get('cdp')).state === 'idle', 'it to be idle');
    const wakes = async () => (await auditOf(server, `type=sandbox.resume&sandbox=${cdp.sandbox}`)).length;
    const refused = [await statusOf(cdp), await statusOf(cdp, '/', withToken(token))];
    expect([cdp.access, ...refused, await wakes()]).toEqual(['token', 403, 403, 0]);
    expect(await statusOf(cdp, '/', withToken(await deployments.token('cdp')))).toBe(200);
    await until(wakes, 'the wake to be on record');
    await deployments.remove('cdp');
  });
});

describe('a key', () => {
  const CALLS = [
    'GET ',
    'DELETE ',
    'GET /logs',
    'GET /token',
    'POST /token',
    'POST /links',
    'POST /restart',
    'POST /rollback',
  ];
  const statusesFor = (key) =>
    Promise.all(
      CALLS.map((call) => call.split(' ')).map(
        async ([method, rest]) => (await server.api(method, `/stockade/v1/deployments/app${rest}`, { key })).status,
      ),
    );

  test('of an approver can do nothing with it', async () => {
    const { key } = await newKey({ role: 'approver' });
    expect(await statusesFor(key)).toEqual(CALLS.map(() => 403));
    await expect(clientOf(key).deployments.list()).rejects.toMatchObject({ code: 'denied' });
  });

  test('of another project does not see it, and has a host of its own for the same name', async () => {
    const { key } = await newKey({ role: 'admin', project: 'Default' });
    const theirs = clientOf(key).deployments;
    expect([await theirs.list(), await statusesFor(key)]).toEqual([[], CALLS.map(() => 404)]);
    const other = await theirs.deploy({ name: 'app', port: 80, command: ['python3', '-m', 'http.server', '80'] });
    expect(other.label).toMatch(/^app---[0-9a-f]{20}$/);
    expect(await statusOf(other, '/', withToken(token))).toBe(403);
    expect((await visit(other, '/', withToken(await theirs.token('app')))).text).toContain('Directory listing');
    await theirs.remove('app');
  });
});

describe('a browser', () => {
  test("gets a cookie for a link, once, which only the app's own pages can use, and only while its key lasts", async () => {
    const { key, id } = await newKey({ role: 'runner' });
    const link = await clientOf(key).deployments.link('app');
    const cookie = await cookieFrom(link);
    expect([(await follow(link)).status, await statusOf(app, '/', cookie)]).toEqual([403, 200]);
    expect(await statusOf(app, '/', { ...cookie, 'Sec-Fetch-Site': 'same-site' })).toBe(403);
    expect(
      await statusOf(app, '/', { Cookie: cookie.Cookie.replace(/(?<==.{20})./, (was) => (was === 'M' ? 'N' : 'M')) }),
    ).toBe(403);
    expect((await ask(server, source.getHost(3000), '/', cookie)).status).toBe(403);
    await server.api('DELETE', `/stockade/v1/keys/${id}`);
    expect(await statusOf(app, '/', cookie)).toBe(403);
  });

  test('keeps its way in through versions and restarts, as the token does, until that is replaced', async () => {
    const ways = [await cookieFrom(await deployments.link('app')), withToken(token)];
    const statuses = () => Promise.all(ways.map((headers) => statusOf(app, '/', headers)));
    expect(await deployments.deploy({ name: 'app', port: 3001 })).toMatchObject({
      url: app.url,
      version: { number: 2 },
    });
    expect(await statuses()).toEqual([200, 200]);
    await server.signal('SIGKILL');
    await server.start();
    expect(await statuses()).toEqual([200, 200]);

    const gone = Promise.all((await Promise.all(ways.map((headers) => webSocket(app, headers)))).map(closed));
    const unused = await deployments.link('app');
    const next = await deployments.token('app', { rotate: true });
    await gone;
    expect([...(await statuses()), (await follow(unused)).status]).toEqual([403, 403, 403]);
    expect(await statusOf(app, '/', withToken(next))).toBe(200);
  });
});
