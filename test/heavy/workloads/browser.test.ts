import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { chromium } from 'playwright-core';
import puppeteer from 'puppeteer-core';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { WebSocket } from 'ws';
import { build } from '../../support/builds.ts';
import { auditOf, output, sandboxOn, useServer } from '../../support/fixtures.ts';
import { run, until } from '../../support/server.ts';
import { useAuthority, useUpstream } from '../../support/upstream.ts';

const PATIENCE_MS = 120_000;
const callTo = (url) => `fetch('${url}', { mode: 'no-cors' }).then(() => 'sent', () => 'failed')`;
const FORM = `<!doctype html><meta charset="utf-8"><title>Shop</title>
<form method="post" action="/order" enctype="multipart/form-data">
  <input name="name"><input type="file" name="list"><button>Order</button>
</form>
<a href="/receipt">Receipt</a>
<script>called = ${callTo('https://tracker.test/hit')}</script>`;

function answer(response, { url }) {
  if (url === '/receipt') response.writeHead(200, { 'Content-Disposition': 'attachment; filename=r.txt' }).end('paid');
  else response.writeHead(200, { 'Content-Type': 'text/html' }).end(url === '/' ? FORM : '<h1>Thanks</h1>');
}

const authority = useAuthority();
const site = await useUpstream({ answer, tls: authority.issue('shop.test', 'tunnel.test') });
const plain = await useUpstream();
const configWith = (more = '') => `
pools: [{ template: browser, size: 1 }]
trust: [${authority.path}]
policies:
  shopper:
    previews: public
    network: &network
      - { allow: "shop.test:443", methods: [GET, POST], via: "${site.via}" }
      - { allow: "tunnel.test:443", via: "${site.via}" }
      - { allow: "down.test:443", via: "127.0.0.1:1" }
      ${more}
  apart: { tier: gvisor, network: *network }
`;
const server = useServer({ config: configWith() });

const create = (options) => sandboxOn(server, { template: 'browser', ...options });
const tokenOf = (sandbox) => ({ 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken });
const byHost = (sandbox, port = 9222) => ({ Host: sandbox.getHost(port) });
const byHeaders = (sandbox, port = 9222) => ({ 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': `${port}` });
const wsUrl = () => server.url.replace('http', 'ws');
const denialsOf = ({ sandboxId }) => auditOf(server, `type=network.deny&sandbox=${sandboxId}`);
const chromiumPid = (sandbox) => output(sandbox, 'pgrep -of "chromium.*remote-debugging-por[t]" || true');

async function connect(sandbox) {
  const headers = { ...byHeaders(sandbox), ...tokenOf(sandbox) };
  const browser = await chromium.connectOverCDP(server.url, { headers, timeout: PATIENCE_MS });
  browser.contexts()[0].setDefaultTimeout(PATIENCE_MS);
  onTestFinished(() => browser.close());
  return { browser, page: browser.contexts()[0].pages()[0] };
}

const drive = (sandbox) =>
  puppeteer.connect({ browserWSEndpoint: wsUrl(), headers: { ...byHost(sandbox), ...tokenOf(sandbox) } });

const get = (path, headers) =>
  new Promise((done) =>
    request(server.url + path, { headers }, async (reply) => done([reply.statusCode, await text(reply)])).end(),
  );

const upgrade = (headers) =>
  new Promise((done) => {
    const socket = new WebSocket(wsUrl(), { headers }).on('error', () => {});
    socket.on('open', () => done(101) ?? socket.close());
    socket.on('unexpected-response', (_, { statusCode }) => done(statusCode) ?? socket.terminate());
  });

async function orderFromShop(sandbox, page) {
  await page.goto('https://shop.test/');
  expect(await page.evaluate('called')).toBe('failed');
  expect(await page.evaluate('navigator.onLine')).toBe(true);
  writeFileSync(`${server.home}/list.txt`, 'two apples');
  await page.fill('[name=name]', sandbox.sandboxId);
  await page.setInputFiles('[name=list]', `${server.home}/list.txt`);
  await page.click('button');
  expect(await page.textContent('h1')).toBe('Thanks');
  const order = site.received.findLast(({ url }) => url === '/order');
  expect(String(order.body)).toMatch(new RegExp(`${sandbox.sandboxId}.*list.txt.*two apples`, 's'));
  // Chromium has asked for nothing on its own.
  const denied = (await denialsOf(sandbox)).map(({ details: { host, port } }) => `${host} ${port ?? 'lookup'}`);
  expect(new Set(denied)).toEqual(new Set(['tracker.test lookup', 'tracker.test 443']));
}

async function expectExplained(page, url, why, status = 403) {
  expect((await page.goto(url)).status()).toBe(status);
  expect(await page.evaluate('document.body.innerText')).toMatch(why);
}

describe('a Chromium that was started in a pool', () => {
  let sandbox;
  let pidAtFirst;
  beforeAll(async () => {
    await server.poolsFull();
    sandbox = await server.create({ template: 'browser', policy: 'shopper', timeoutMs: 600_000 });
    pidAtFirst = await chromiumPid(sandbox);
  });

  test('fills in a form, while its call to a second host fails and is recorded', async () => {
    expect(pidAtFirst).not.toBe('');
    await orderFromShop(sandbox, (await connect(sandbox)).page);
    expect(await chromiumPid(sandbox)).toBe(pidAtFirst);
    expect(await sandbox.commands.list()).toEqual([]);
  });

  test('downloads a file, which the SDK then reads', async () => {
    const page = await (await connect(sandbox)).browser.newPage();
    await page.goto('https://shop.test/');
    const [download] = await Promise.all([page.waitForEvent('download'), page.click('a')]);
    expect(await sandbox.files.read(await download.path())).toBe('paid');
  });

  test('has fonts for CJK and emoji', async () => {
    const { page } = await connect(sandbox);
    await page.goto('data:text/html;charset=utf-8,<p>漢字かな한글</p><p>🎉</p>');
    expect((await page.screenshot()).toString('latin1', 1, 4)).toBe('PNG');
    const cdp = await page.context().newCDPSession(page);
    const { root } = await cdp.send('DOM.getDocument');
    await cdp.send('CSS.enable');
    const { nodeIds } = await cdp.send('DOM.querySelectorAll', { nodeId: root.nodeId, selector: 'p' });
    const used = await Promise.all(nodeIds.map((nodeId) => cdp.send('CSS.getPlatformFontsForNode', { nodeId })));
    expect(used.map(({ fonts }) => fonts[0].familyName)).toEqual([expect.stringContaining('CJK'), 'Noto Color Emoji']);
  });

  test('says why a page is blocked, and loads it once the policy allows it', async () => {
    const { page } = await connect(sandbox);
    await expectExplained(page, 'http://news.test/', /denied by policy "shopper".*- \{ allow: news.test \}/s);
    await expectExplained(page, 'https://news.test/a', /denied by policy "shopper".*- \{ allow: news.test \}/s);
    await expectExplained(page, 'https://shop.test:8443/', /allow: "shop.test:8443"/);
    await expectExplained(page, 'https://wiki/', /allow: wiki /);
    await expectExplained(page, 'https://down.test/', /could not reach.*ECONNREFUSED/, 502);
    writeFileSync(server.configPath, configWith(`- { allow: "news.test:80", via: "${plain.via}" }`));
    expect(await server.cli(['reload'])).toMatchObject({ status: 0 });
    await page.goto('http://news.test/');
    expect(await page.textContent('body')).toBe('ok');
    expect(await page.evaluate(callTo('http://tracker.test/hit'))).toBe('failed');
  });

  test('still checks certificates, and other programs still find no denied name', async () => {
    const { page } = await connect(sandbox);
    await expect(page.goto('https://tunnel.test/')).rejects.toThrow('ERR_CERT_AUTHORITY_INVALID');
    expect(await output(sandbox, 'curl -sS https://tracker.test 2>&1 || true')).toContain('Could not resolve');
  });

  test('is reached only with the token, though previews are public', async () => {
    const wrong = { 'E2B-Traffic-Access-Token': sandbox.envdAccessToken };
    for (const port of [9222, 9220]) {
      for (const to of [byHost(sandbox, port), byHeaders(sandbox, port)]) {
        for (const headers of [to, { ...to, ...wrong }]) {
          expect((await get('/json/version', headers))[0]).toBe(403);
          expect(await upgrade(headers)).toBe(403);
        }
      }
    }
    const listening = await output(sandbox, "ss -Hltnp | grep chromium | awk '{ print $4 }'");
    expect(listening).toBe('127.0.0.1:9220\n');
  });

  test('gives URLs that lead back the way that the client came, and takes an Origin', async () => {
    const headers = { ...byHost(sandbox), ...tokenOf(sandbox) };
    const [page] = JSON.parse((await get('/json/list', headers))[1]);
    expect(page.webSocketDebuggerUrl).toBe(`ws://${sandbox.getHost(9222)}/devtools/page/${page.id}`);
    expect(await upgrade({ ...headers, Origin: `http://${sandbox.getHost(9222)}` })).toBe(101);
    expect(await output(sandbox, 'curl -s localhost:9222/json/version')).toContain('"ws://localhost:9222/devtools/');
  });

  test('cannot be driven by a page that it shows', async () => {
    const { page } = await connect(sandbox);
    await page.goto('http://localhost:9222/json/version');
    const attempt = `new Promise((done) => Object.assign(new WebSocket('ws://localhost:9222'), {
      onopen: () => done('open'), onerror: () => done('refused') }))`;
    expect(await page.evaluate(attempt)).toBe('refused');
    expect(await output(sandbox, "curl -s -H 'Host: news.test' localhost:9222/json/list")).toContain('Host header');
  });

  test('serves Puppeteer, and starts again when it is closed or killed', async () => {
    await (await drive(sandbox)).close();
    await until(async () => (await chromiumPid(sandbox)) === '', 'Chromium to end', PATIENCE_MS);
    const [page] = await (await drive(sandbox)).pages();
    await page.goto('https://shop.test/');
    expect(await page.title()).toBe('Shop');
    await sandbox.commands.run('pkill -9 chromium');
    expect((await connect(sandbox)).page.url()).toBe('about:blank');
  });

  test('a flood of denied handshakes gets alerts in place of certificates', async () => {
    const script = `import socket, ssl
from multiprocessing.pool import ThreadPool
out = ssl.MemoryBIO()
try: ssl._create_unverified_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname="shop.test").do_handshake()
except ssl.SSLWantReadError: hello = bytearray(out.read())
ciphers = 46 + hello[43]
hello[ciphers:ciphers + 2] = bytes([10, 10])
address = (socket.gethostbyname("shop.test"), 8443)
def is_alert(_):
  with socket.create_connection(address) as s:
    s.sendall(hello)
    return s.recv(1) == bytes([21])
with ThreadPool(10) as pool:
  for answered in range(0, 5000, 50):
    if any(pool.map(is_alert, range(50))): break
print(answered)`;
    await sandbox.files.write('flood.py', script);
    const answered = Number(await output(sandbox, 'python flood.py', { timeoutMs: PATIENCE_MS }));
    expect(answered).toBeGreaterThanOrEqual(400);
    expect(answered).toBeLessThan(4950);
  });
});

test("the pool's Chromium gets the variables of the sandbox that claims it", async () => {
  await server.poolsFull();
  const sandbox = await create({ envs: { TZ: 'Asia/Tokyo', STOCKADE_CHROMIUM_FLAGS: '--user-agent=Mine' } });
  const { page } = await connect(sandbox);
  expect(await page.evaluate('[new Date().getTimezoneOffset(), navigator.userAgent]')).toEqual([-540, 'Mine']);
});

test('a build runs no Chromium, and one that a step asks for leaves nothing in the layer', async () => {
  await server.poolsFull();
  const steps = ['RUN ! pgrep chromium', 'RUN curl -fs localhost:9222/json/version', 'RUN ! ls /*/.stockade-browser'];
  const last = 'RUN ! ls /var/tmp/.stockade/chromium.json && ! pgrep chromium';
  await build(server, ['FROM browser', ...steps, last].join('\n'), { name: 'mine' });
  expect((await connect(await create({ template: 'mine' }))).page.url()).toBe('about:blank');
});

test('under `strict` Playwright runs inside, and a blocked page says why', async () => {
  const sandbox = await create({ policy: 'strict' });
  const library = dirname(createRequire(import.meta.url).resolve('playwright-core/package.json'));
  expect(await server.cli(['cp', library, `${sandbox.sandboxId}:/home/user/playwright`])).toMatchObject({ status: 0 });
  await sandbox.files.write(
    'inside.cjs',
    `const { chromium } = require('./playwright');
    const show = async (browser) => {
      const page = await browser.newPage();
      await page.goto('https://news.test/');
      console.log(await page.evaluate('navigator.onLine + " " + document.body.innerText'));
      await browser.close();
    };
    chromium.connectOverCDP('http://localhost:9222').then(show)
      .then(() => chromium.launch({ executablePath: '/usr/bin/chromium' })).then(show);`,
  );
  const shown = await output(sandbox, 'node inside.cjs', { timeoutMs: PATIENCE_MS });
  expect(shown.match(/^true stockade: .*denied by policy "strict"/gm)).toHaveLength(2);
  expect(new Set((await denialsOf(sandbox)).map(({ details }) => details.host))).toEqual(new Set(['news.test']));
});

test('it works the same under gVisor', async () => {
  const sandbox = await create({ policy: 'apart' });
  const { page } = await connect(sandbox);
  await orderFromShop(sandbox, page);
  await expectExplained(page, 'https://blog.test/', /allow: blog.test/);
  expect((await page.screenshot()).length).toBeGreaterThan(5000);
});

test('the example runs under `default`', async () => {
  const cwd = `${server.home}/example`;
  mkdirSync(cwd);
  const example = resolve(import.meta.dirname, '../../../examples/browser.mjs');
  const { stdout, stderr } = await run(process.execPath, [example], { env: server.env, cwd });
  expect(stdout, stderr).toMatch(/Hello, 世界 👋.*shop.example:443 is denied by policy "default"/s);
  expect(existsSync(`${cwd}/hello.png`)).toBe(true);
});
