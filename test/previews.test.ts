import { spawn } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import WebSocket from 'ws';
import { auditOf, ownServer, sandboxOn, useServer } from './support/fixtures.ts';
import { startApp } from './support/preview-app.mjs';
import { STOCKADE, until } from './support/server.ts';
import { ask } from './support/serving.ts';
import { useAuthority } from './support/upstream.ts';

const MiB = 2 ** 20;
const configWith = (previews) => `pools: [{ size: 1 }]\npolicies: { shown: { previews: ${previews} } }`;
const server = useServer({ config: configWith('public') });
const authority = useAuthority();
let app;
beforeAll(async () => {
  app = await startApp(await server.create({ timeoutMs: 900_000 }));
});

const tokenOf = (sandbox) => ({ 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken });
const visit = (path, headers, { sandbox = app, port = 3000, ...options } = {}) =>
  ask(server, sandbox.getHost(port), path, { ...tokenOf(sandbox), ...headers }, options);
const echoed = async (...args) => JSON.parse((await visit(...args)).text);
const bare = (sandbox, port, path, headers) => ask(server, sandbox.getHost(port), path, headers);
const scripted = (reply) => `/${Buffer.from(reply, 'latin1').toString('hex')}`;
const closed = (socket) => new Promise((done) => socket.on('error', () => {}).once('close', done));

function begin(path, { port = 3000, ...options } = {}) {
  const headers = { Host: app.getHost(port), ...tokenOf(app) };
  const sent = request({ host: '127.0.0.1', port: server.port, path, headers, agent: false, ...options });
  onTestFinished(() => sent.destroy());
  return sent.on('error', () => {});
}

async function webSocket(sandbox, headers, { url } = server) {
  const socket = new WebSocket(url, { headers: { Host: sandbox.getHost(3000), ...headers } });
  await once(socket, 'open');
  onTestFinished(() => socket.terminate());
  return socket;
}

/** Gives the value once it has stopped growing. */
async function settled(read) {
  for (let last; ; await sleep(500)) {
    const now = await read();
    if (now > 0 && now === last) return now;
    last = now;
  }
}

describe('a request', () => {
  test('passes unchanged, to a server on either loopback address', async () => {
    const body = randomBytes(5 * MiB);
    const path = '/a%2Fb/../c?x=%20&x=2';
    const headers = { 'X-Odd': 'caf\xe9', Authorization: 'Bearer mine', 'X-API-Key': 'mine', Cookie: 'a=1;b=2' };
    for (const [port, framing] of [
      [3000, {}],
      [3001, { 'Transfer-Encoding': 'chunked' }],
    ]) {
      expect(await echoed(path, { ...headers, ...framing }, { port, method: 'PUT', body })).toMatchObject({
        method: 'PUT',
        url: path,
        sha256: createHash('sha256').update(body).digest('hex'),
        headers: {
          host: app.getHost(port),
          'x-odd': 'caf\xe9',
          authorization: 'Bearer mine',
          'x-api-key': 'mine',
          cookie: 'a=1;b=2',
        },
      });
    }
  });

  test("needs its own sandbox's token, and gets E2B's errors", async () => {
    const other = await sandboxOn(server);
    for (const headers of [{}, tokenOf(other), { 'X-API-Key': server.key }]) {
      const { status, text } = await bare(app, 3000, '/uninvited', headers);
      expect([status, JSON.parse(text)]).toMatchObject([403, { code: 403, sandboxId: app.sandboxId }]);
    }
    expect((await echoed('/state')).seen).not.toContain('/uninvited');
    expect(await echoed('/', {}, { port: 9 })).toMatchObject({ code: 502, message: expect.stringContaining('port 9') });
    await other.kill();
    expect(await echoed('/', {}, { sandbox: other })).toMatchObject({
      code: 502,
      message: 'The sandbox was not found',
    });
  });

  test('is public, or refused even with the token, as the policy and the caller say', async () => {
    const statuses = async (options) => {
      const sandbox = await sandboxOn(server, options);
      return [(await bare(sandbox, 9)).status, (await bare(sandbox, 9, '/', tokenOf(sandbox))).status];
    };
    expect(await statuses({ policy: 'shown' })).toEqual([502, 502]);
    expect(await statuses({ network: { allowPublicTraffic: true } })).toEqual([502, 502]);
    expect(await statuses({ policy: 'shown', network: { allowPublicTraffic: false } })).toEqual([403, 502]);
    expect(await statuses({ policy: 'strict' })).toEqual([403, 403]);
  });

  test('to a port that controls the sandbox is never public', async () => {
    for (const options of [{ policy: 'open' }, { network: { allowPublicTraffic: true } }]) {
      const sandbox = await sandboxOn(server, options);
      const upgrade = { Connection: 'Upgrade', Upgrade: 'websocket' };
      for (const port of [5900, 6080, 9222]) {
        for (const headers of [{}, upgrade, tokenOf(app)]) {
          const { status, text } = await bare(sandbox, port, '/', headers);
          expect([status, text]).toEqual([403, expect.stringContaining('E2B-Traffic-Access-Token')]);
        }
      }
      expect((await bare(sandbox, 49_999)).status).toBeOneOf([401, 403]);
      expect([(await bare(sandbox, 6081)).status, (await bare(sandbox, 6080, '/', tokenOf(sandbox))).status]).toEqual([
        502, 502,
      ]);
    }
  });

  test('brings the guest none of our tokens, keys or cookies', async () => {
    const { headers } = await echoed('/', {
      'X-Access-Token': app.envdAccessToken,
      'X-API-Key': server.key,
      Authorization: `Bearer ${server.key}`,
      'E2b-Sandbox-Id': app.sandboxId,
      Cookie: 'stockade-preview=1; mine=2; __Host-stockade-preview=3',
      'X-Forwarded-For': '192.0.2.1',
    });
    expect(headers).toEqual({
      host: app.getHost(3000),
      cookie: 'mine=2',
      connection: 'keep-alive',
      'x-forwarded-for': '127.0.0.1',
      'x-forwarded-host': app.getHost(3000),
      'x-forwarded-proto': 'http',
    });
  });

  test("to a preview's host never reaches the API", async () => {
    const key = { 'X-API-Key': server.key };
    for (const path of ['/sandboxes', '/stockade/v1/keys', '/files?path=/etc/hosts'])
      expect((await echoed(path, { ...key, 'E2b-Sandbox-Id': app.sandboxId, 'E2b-Sandbox-Port': '49983' })).url).toBe(
        path,
      );
    expect((await visit(`${server.url}/sandboxes`, key)).status).toBe(400);
    for (const host of ['sbx.localhost', 'x.sbx.localhost', `0-${app.sandboxId}.sbx.localhost`, `x.${app.getHost(80)}`])
      expect((await ask(server, host, '/sandboxes', key)).status, host).toBe(400);
    expect((await bare(app, 49983, '/sandboxes', key)).status).toBe(501);
  });

  test("to port 49983 is the SDK's, for that sandbox alone", async () => {
    const other = await sandboxOn(server);
    const signed = async (sandbox) => (await sandbox.downloadUrl('/etc/hosts')).slice(server.url.length);
    expect((await bare(app, 49983, await signed(app))).headers['content-security-policy']).toBe('sandbox');
    expect((await bare(app, 49983, await signed(other))).status).toBe(401);
    expect((await bare(app, 49983, '/envs', tokenOf(app))).status).toBe(401);
    expect((await bare(app, 49983, '/envs', { 'X-Access-Token': app.envdAccessToken })).status).toBe(200);
  });

  test("named by headers always needs the token, and its reply can do nothing on the API's origin", async () => {
    const shown = await startApp(await sandboxOn(server, { policy: 'shown' }));
    const named = { 'E2b-Sandbox-Id': shown.sandboxId, 'E2b-Sandbox-Port': '3000' };
    const url = `${server.url}/?Set-Cookie=a=1&Cache-Control=max-age=9&Access-Control-Allow-Origin=*`;
    expect((await fetch(url, { headers: named })).status).toBe(403);
    const { status, headers } = await fetch(url, { headers: { ...named, ...tokenOf(shown) } });
    const names = [
      'content-security-policy',
      'x-content-type-options',
      'cache-control',
      'set-cookie',
      'access-control-allow-origin',
    ];
    expect([status, ...names.map((name) => headers.get(name))]).toEqual([
      200,
      'sandbox',
      'nosniff',
      'no-store',
      null,
      null,
    ]);
  });

  test('follows maskRequestHost and httpsPorts', async () => {
    const sandbox = await sandboxOn(server, {
      network: { maskRequestHost: `localhost:\${PORT}`, httpsPorts: [8443, 3001] },
    });
    await startApp(sandbox);
    const { key, cert } = authority.issue('inside.test');
    const script = `require('https').createServer(${JSON.stringify({ key, cert })}, (q, r) => r.end(q.headers.host)).listen(8443)`;
    await sandbox.files.write('tls.js', script);
    await sandbox.commands.run('node tls.js', { background: true });
    await until(async () => (await visit('/', {}, { sandbox, port: 8443 })).status === 200, 'the server inside');
    expect((await visit('/', {}, { sandbox, port: 8443 })).text).toBe('localhost:8443');
    expect((await echoed('/', {}, { sandbox })).headers.host).toBe('localhost:3000');
    expect((await echoed('/', {}, { sandbox, port: 3001 })).message).toContain('no valid HTTPS reply');
  });

  test('is recorded without its query, and so is a refusal', async () => {
    const sandbox = await sandboxOn(server);
    await visit('/page?hidden=1', {}, { sandbox });
    await bare(sandbox, 3000, '/page?hidden=1');
    const entries = await auditOf(server, `sandbox=${sandbox.sandboxId}`);
    expect(entries.find(({ type }) => type === 'preview.request')).toMatchObject({
      actor: 'token',
      details: { port: 3000, path: '/page', decision: { verdict: 'allow' } },
    });
    expect(entries.find(({ type }) => type === 'refusal').details.route).toBe('GET /page');
    expect(JSON.stringify(entries)).not.toMatch(new RegExp(`hidden|${sandbox.trafficAccessToken}`));
  });
});

describe('connections', () => {
  test('to the guest are kept alive, and one that it has closed is not missed', async () => {
    const peers = new Set();
    for (let count = 0; count < 40; count++) peers.add((await echoed('/')).peer);
    expect(peers.size).toBeLessThan(10);
    const path = scripted('HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok');
    for (let count = 0; count < 300; count++) expect((await visit(path, {}, { port: 4000 })).text).toBe('ok');
  });

  test('carry WebSockets, also over TLS', async () => {
    await expect(webSocket(app, {})).rejects.toThrow('403');
    const { certificate: ca } = (await server.api('GET', '/stockade/v1/server/authority')).body;
    const servername = app.getHost(3000).split(':')[0];
    const createConnection = () => connectTls({ host: '127.0.0.1', port: server.port, servername, ca });
    const secure = new WebSocket(`wss://${app.getHost(3000)}`, { createConnection, headers: tokenOf(app) });
    await once(secure, 'open');
    for (const socket of [secure, await webSocket(app, tokenOf(app))]) {
      socket.send('x'.repeat(MiB));
      expect((await once(socket, 'message'))[0].length).toBe(MiB + 5);
      socket.close(4000);
      expect((await once(socket, 'close'))[0]).toBe(4000);
    }
  });

  test('stream both ways at once', async () => {
    const sent = begin('/duplex', { method: 'POST' });
    sent.write('one');
    const [reply] = await once(sent, 'response');
    expect(String(await once(reply, 'data'))).toBe('one');
    sent.write('two');
    expect(String(await once(reply, 'data'))).toBe('two');
  });

  test('hold back a sender whose reader has stopped, in both directions', async () => {
    await once(begin('/endless').end(), 'response');
    expect(await settled(async () => (await echoed('/state')).sent)).toBeLessThan(64 * MiB);
    const upload = begin('/deaf', { method: 'POST' });
    let sent = 0;
    const more = () => sent < 256 * MiB && upload.write(Buffer.alloc(MiB), (error) => error || more((sent += MiB)));
    more();
    expect(await settled(() => sent)).toBeLessThan(64 * MiB);
  });

  test('to a guest that stalls are bounded, cost no other sandbox, and end with their clients', async () => {
    const other = await startApp(await sandboxOn(server));
    const stalled = Array.from({ length: 270 }, () => begin('/?hold', { port: 4000 }).end());
    const [refusal] = await Promise.any(stalled.map((sent) => once(sent, 'response')));
    expect(refusal.statusCode).toBe(429);
    expect((await visit('/', {}, { sandbox: other })).status).toBe(200);
    expect((await app.commands.run('echo ok')).stdout).toBe('ok\n');
    for (const sent of stalled) sent.destroy();
    await until(async () => (await echoed('/state')).open === 0, 'the connections to close');
  });

  test('of pipelined requests and upgrades end with their clients too', async () => {
    const head = `GET /?hold HTTP/1.1\r\nHost: ${app.getHost(4000)}\r\nE2B-Traffic-Access-Token: ${app.trafficAccessToken}\r\n`;
    for (const requests of [`${head}\r\n`.repeat(5), `${head}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n`]) {
      const socket = connect(server.port, '127.0.0.1');
      socket.write(requests);
      await until(async () => (await echoed('/state')).open > 0, 'the request to arrive');
      socket.destroy();
      await until(async () => (await echoed('/state')).open === 0, 'the connections to close');
    }
  });

  test('are cut when a client, even one with no token, pipelines without end', async () => {
    const socket = connect(server.port, '127.0.0.1').on('error', () => {});
    onTestFinished(() => socket.destroy());
    const head = `GET /?hold HTTP/1.1\r\nHost: ${app.getHost(4000)}\r\n`;
    socket.resume().write(`${head}E2B-Traffic-Access-Token: ${app.trafficAccessToken}\r\n\r\n`);
    await until(async () => (await echoed('/state')).open > 0, 'the request to arrive');
    socket.write(`${head}\r\n`.repeat(2000));
    await until(() => socket.closed, 'the server to hang up');
    await until(async () => (await echoed('/state')).open === 0, 'the connections to close');
  });

  test('close when a reload takes away what allowed them', async () => {
    const own = await ownServer({ config: configWith('public') });
    const sandbox = await startApp(await own.create({ policy: 'shown' }));
    const [open, invited] = [await webSocket(sandbox, {}, own), await webSocket(sandbox, tokenOf(sandbox), own)];
    const reload = (previews) => {
      writeFileSync(own.configPath, configWith(previews));
      return own.cli(['reload']);
    };
    await Promise.all([closed(open), reload('token')]);
    invited.send('still');
    expect(String((await once(invited, 'message'))[0])).toBe('echo still');
    await Promise.all([closed(invited), reload('none')]);
  });

  test('that are upgraded or silent do not hold up a stop', async () => {
    const own = await ownServer();
    const sandbox = await startApp(await own.create());
    const sockets = [await webSocket(sandbox, tokenOf(sandbox), own), connect(own.port, '127.0.0.1').resume()];
    await Promise.all([...sockets.map(closed), own.signal('SIGTERM')]);
    expect(own.process.exitCode).toBe(0);
  });
});

describe("a guest's reply", () => {
  const OK = 'HTTP/1.1 200 OK\r\n';
  test.each([
    ['is not HTTP', 'SSH-2.0\r\n'],
    ['is nothing', ''],
    ['has endless headers', `${OK}X-Big: |\r\n\r\n`],
    ['hides a line in a header', `${OK}X-A: 1\rSet-Cookie: a=1\r\n\r\n`],
    ['has two framings', `${OK}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n`],
    ['has a status that does not exist', 'HTTP/1.1 099 Odd\r\nContent-Length: 0\r\n\r\n'],
    ['switches protocols unasked', 'HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'],
    ['only ever says to wait', 'HTTP/1.1 102 Wait\r\n\r\n'.repeat(20)],
  ])('that %s is a 502', async (_, reply) => {
    const path = scripted(reply) + (reply && '?hold');
    expect(await echoed(path, {}, { port: 4000 })).toMatchObject({ code: 502, sandboxId: app.sandboxId });
  });

  test('cannot add a second reply, or pass for whole when it is cut', async () => {
    const twice = scripted(`${OK}Content-Length: 2\r\n\r\nok${OK}Content-Length: 6\r\n\r\nforged`);
    const socket = connect(server.port, '127.0.0.1');
    const headers = `Host: ${app.getHost(4000)}\r\nE2B-Traffic-Access-Token: ${app.trafficAccessToken}`;
    socket.write(`GET ${twice}?hold HTTP/1.1\r\n${headers}\r\nConnection: close\r\n\r\n`);
    expect(await text(socket)).toMatch(/^HTTP\/1.1 200 OK\r\n(.+\r\n)+\r\nok$/);
    for (const cut of ['Content-Length: 9\r\n\r\nok', 'Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n'])
      await expect(visit(scripted(OK + cut), {}, { port: 4000 })).rejects.toThrow();
  });

  test('keeps its status, its bytes and its own cookies, but reaches no further than its host', async () => {
    const lines = [
      'HTTP/1.0 418 Odd',
      'Content-Disposition: attachment; filename="caf\xc3\xa9"',
      'Set-Cookie: a=1; Domain=sbx.localhost; Path=/',
      'Set-Cookie: b=2',
      'Set-Cookie: stockade-preview=x',
      'Clear-Site-Data: "cookies"',
      'X-Accel-Redirect: /internal',
    ];
    for (const framing of [[], ['Content-Length: 3']]) {
      const { status, headers, text } = await visit(
        scripted([...lines, ...framing, '', 'tea'].join('\r\n')),
        {},
        { port: 4000 },
      );
      expect([status, text, headers['set-cookie']]).toEqual([418, 'tea', ['a=1; Path=/', 'b=2']]);
      expect(headers['content-disposition']).toBe('attachment; filename="caf\xc3\xa9"');
      expect(Object.keys(headers).join()).not.toMatch(/clear|accel|content-type/);
    }
  });
});

describe('a link', () => {
  async function linkTo(sandbox, key = server.key) {
    const { stdout } = await server.cli(['preview', sandbox.sandboxId, '3000'], { env: { STOCKADE_API_KEY: key } });
    const { host, pathname, search } = new URL(stdout);
    expect(host).toBe(sandbox.getHost(3000));
    return pathname + search;
  }
  const cookieBy = async (link) => ({ Cookie: (await bare(app, 3000, link)).headers['set-cookie'][0].split(';')[0] });

  test('is swapped once, on its own host, for a cookie of that host alone', async () => {
    const [link, other] = [await linkTo(app), await sandboxOn(server)];
    expect([(await bare(app, 3001, link)).status, (await bare(other, 3000, link)).status]).toEqual([403, 403]);
    const { status, headers } = await bare(app, 3000, link);
    expect([status, headers.location]).toEqual([303, '/']);
    expect(headers['set-cookie'][0]).toMatch(/^stockade-preview=\w+; Path=\/; Max-Age=\d+; HttpOnly; SameSite=Lax$/);
    expect((await bare(app, 3000, link)).text).toContain('has been used');
    const cookie = { Cookie: `stockade-preview=planted; ${headers['set-cookie'][0].split(';')[0]}` };
    const hosts = [
      [app, 3000],
      [app, 3001],
      [other, 3000],
      [app, 49983],
    ];
    const replies = await Promise.all(hosts.map(([sandbox, port]) => bare(sandbox, port, '/envs', cookie)));
    expect(replies.map((reply) => reply.status)).toEqual([200, 403, 403, 401]);
    const [log, state] = [await auditOf(server, 'type=preview.link'), await echoed('/state')];
    expect(log.length).toBe(2);
    expect(JSON.stringify([log, state, await auditOf(server, 'type=refusal')])).not.toContain(link.split('=')[1]);
  });

  test('leads to its own path, which must be on that host and is never recorded', async () => {
    const path = '/a%20b/c.html?password=hunter2#top';
    const leadsTo = async (args, headers) => {
      const { pathname, search } = new URL((await server.cli(['preview', ...args])).stdout);
      return (await bare(app, 3000, `${pathname + search}&path=/other`, headers)).headers;
    };
    expect((await leadsTo([`https://${app.getHost(3000)}${path}`])).location).toBe(path);
    const fromElsewhere = { 'Sec-Fetch-Site': 'cross-site' };
    expect((await leadsTo([app.sandboxId, '3000', '--path', path], fromElsewhere)).refresh).toBe(`0; url=${path}`);
    const links = `/stockade/v1/sandboxes/${app.sandboxId}/preview-links`;
    for (const bad of ['//other.test', '/\\other.test', '/\t/other.test', 'https://other.test/', '/\r\nA: b', '/é', ''])
      expect((await server.api('POST', links, { body: { port: 3000, path: bad } })).status, bad).toBe(400);
    expect(JSON.stringify(await auditOf(server, 'type=preview.link'))).not.toContain('hunter2');
  });

  test('is what a browser without one is told to make, on a page', async () => {
    for (const headers of [{ 'Sec-Fetch-Dest': 'document' }, { Accept: 'text/html,*/*' }]) {
      const reply = await bare(app, 3000, '/', headers);
      expect([reply.status, reply.headers['content-type']]).toEqual([403, 'text/html; charset=utf-8']);
      expect(reply.text).toContain(`>stockade preview ${app.sandboxId} 3000</code>`);
    }
    expect((await bare(app, 6080, '/', { Accept: 'text/html' })).text).toContain(`>stockade desktop ${app.sandboxId}<`);
    const fetched = await bare(app, 3000, '/', { 'Sec-Fetch-Dest': 'empty', Accept: 'text/html' });
    expect(JSON.parse(fetched.text).code).toBe(403);
  });

  test("gives a cookie that no other origin's page can use", async () => {
    const cookie = await cookieBy(await linkTo(app));
    const sibling = `http://${app.getHost(3001)}`;
    for (const from of [
      { 'Sec-Fetch-Site': 'same-site' },
      { Origin: sibling },
      { Origin: 'null' },
      { Referer: `${sibling}/` },
    ])
      expect((await bare(app, 3000, '/', { ...cookie, ...from })).status).toBe(403);
    await expect(webSocket(app, { ...cookie, Origin: sibling })).rejects.toThrow('403');
    await webSocket(app, { ...cookie, Origin: `http://${app.getHost(3000)}` });
  });

  test('and its cookie and connections end with the key that made it', async () => {
    const { key, id } = (await server.api('POST', '/stockade/v1/keys', { body: {} })).body;
    const [cookie, unused] = [await cookieBy(await linkTo(app, key)), await linkTo(app, key)];
    await Promise.all([closed(await webSocket(app, cookie)), server.api('DELETE', `/stockade/v1/keys/${id}`)]);
    expect([(await bare(app, 3000, '/', cookie)).status, (await bare(app, 3000, unused)).status]).toEqual([403, 403]);
  });
});

describe('stockade forward', () => {
  async function forwarding(sandbox, ...mappings) {
    const env = { PATH: process.env.PATH, ...server.env };
    const child = Object.assign(spawn(STOCKADE, ['forward', sandbox.sandboxId, ...mappings], { env }), { said: '' });
    onTestFinished(() => child.kill());
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (piece) => (child.said += piece));
    const ports = () => [...child.said.matchAll(/127\.0\.0\.1:(\d+) ->/g)].map(([, port]) => Number(port));
    await until(() => ports().length === mappings.length, 'the ports');
    return { child, ports: ports() };
  }

  test('carries any protocol with half-close, is recorded, and ends with the sandbox', async () => {
    const sandbox = await startApp(await sandboxOn(server));
    const { child, ports } = await forwarding(sandbox, '0:5000', '3000', '0:9');
    const socket = connect(ports[0], '127.0.0.1');
    expect(String(await once(socket, 'data'))).toBe('hello ');
    expect(await text(socket.end(randomBytes(8 * MiB)))).toBe(`got ${8 * MiB}`);
    expect(await text(connect(ports[0], '127.0.0.1').end())).toBe('hello got 0');
    expect((await (await fetch('http://127.0.0.1:3000/here')).json()).url).toBe('/here');
    await closed(connect(ports[2], '127.0.0.1').resume());
    await until(() => child.said.includes('port 9'), 'the reason');
    const entries = await auditOf(server, `sandbox=${sandbox.sandboxId}&type=preview.forward`);
    expect(entries.map(({ details }) => details.port).sort()).toEqual([3000, 5000, 5000, 9]);
    const [[status]] = await Promise.all([once(child, 'close'), sandbox.kill()]);
    expect([status, child.said]).toEqual([125, expect.stringContaining('was not found')]);
  });

  async function forwardedOverTls(key) {
    const socket = connectTls({ host: '127.0.0.1', port: server.port, rejectUnauthorized: false });
    onTestFinished(() => socket.destroy());
    const head = `Host: localhost\r\nX-API-Key: ${key}\r\nConnection: Upgrade\r\nUpgrade: tcp`;
    socket.write(`GET /stockade/v1/sandboxes/${app.sandboxId}/forward?port=5000 HTTP/1.1\r\n${head}\r\n\r\n`);
    expect(String(await once(socket, 'data'))).toContain('101');
    return socket;
  }

  test('has its half-close over TLS too', async () => {
    expect(await text((await forwardedOverTls(server.key)).end('abc'))).toContain('got 3');
  });

  test('ends with the key that opened it', async () => {
    const { key, id } = (await server.api('POST', '/stockade/v1/keys', { body: {} })).body;
    const socket = (await forwardedOverTls(key)).on('error', () => {});
    await server.api('DELETE', `/stockade/v1/keys/${id}`);
    await until(() => socket.closed, 'the connection to close');
  });

  test("and links need the project's key, and a policy with previews", async () => {
    const strict = await sandboxOn(server, { policy: 'strict' });
    const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { project: 'other' } })).body;
    for (const command of ['forward', 'preview']) {
      expect((await server.cli([command, strict.sandboxId, '80'])).stderr).toContain('previews: token');
      const theirs = await server.cli([command, app.sandboxId, '80'], { env: { STOCKADE_API_KEY: key } });
      expect(theirs.stderr).toContain('was not found');
      expect((await server.cli([command, app.sandboxId, '70000'])).stderr).toContain('from 1 to 65535');
    }
    const path = `/stockade/v1/sandboxes/${app.sandboxId}/forward?port=5000`;
    expect((await ask(server, 'localhost', path, { Connection: 'Upgrade', Upgrade: 'tcp' })).status).toBe(401);
    expect((await server.cli(['forward', app.sandboxId, `${server.port}:80`])).stderr).toContain('Write 0:80');
    expect((await server.cli(['forward', strict.sandboxId, '7373:80'])).stderr).toContain('kept for the dashboard');
  });
});
