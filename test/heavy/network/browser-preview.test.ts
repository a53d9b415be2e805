import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { useServer } from '../../support/fixtures.ts';
import { startApp } from '../../support/preview-app.mjs';
import { ask } from '../../support/serving.ts';
import { useUpstream } from '../../support/upstream.ts';

const server = useServer();
/** Another site, with a link to what its query names. */
const elsewhere = await useUpstream({
  answer: (response, { url }) =>
    response.setHeader('Content-Type', 'text/html').end(`<a href="${url.slice(2)}">go</a>`),
});
let browser;
let victim;
let sibling;

beforeAll(async () => {
  const executablePath = execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();
  const quiet = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map((name) => `--disable-${name}`);
  browser = await chromium.launch({ executablePath, args: [...quiet, '--no-first-run'], env: { HOME: server.home } });
  [victim, sibling] = [await startApp(await server.create()), await startApp(await server.create())];
});
afterAll(() => browser.close());

describe.each(['http', 'https'])('over %s', (scheme) => {
  const originOf = (sandbox) => `${scheme}://${sandbox.getHost(3000)}`;
  const linkTo = async (sandbox) =>
    (await server.cli(['preview', sandbox.sandboxId, '3000'])).stdout.trim().replace('http', scheme);
  const shown = async (page) => JSON.parse(await page.getByText('"method"').textContent());
  const reached = async () => {
    const token = { 'E2B-Traffic-Access-Token': victim.trafficAccessToken };
    return JSON.parse((await ask(server, victim.getHost(3000), '/state', token)).text).seen;
  };
  const opensSocket = (page, url) =>
    page.evaluate(
      (url) =>
        new Promise((done) =>
          Object.assign(new WebSocket(url), { onopen: () => done(true), onerror: () => done(false) }),
        ),
      url,
    );

  async function newPage() {
    const context = await browser.newContext({ ignoreHTTPSErrors: true });
    onTestFinished(() => context.close());
    return context.newPage();
  }

  test('a link that is clicked on another site lets that browser in, once, and the guest sees no cookie', async () => {
    const [page, link] = [await newPage(), await linkTo(victim)];
    await page.goto(`http://${elsewhere.via}/?${link}`);
    await page.click('a');
    const { url, headers } = await shown(page);
    expect([url, headers.cookie, headers.referer, await page.evaluate('document.cookie')]).toEqual([
      '/',
      undefined,
      undefined,
      '',
    ]);
    expect(await page.context().cookies()).toMatchObject([
      { domain: new URL(link).hostname, httpOnly: true, secure: scheme === 'https' },
    ]);
    expect([(await page.reload()).status(), await opensSocket(page, '/own')]).toEqual([200, true]);
    expect((await page.goto(originOf(sibling))).status()).toBe(403);
    expect((await (await newPage()).goto(link)).status()).toBe(403);
  });

  test("a sibling's page cannot use the cookie, the cache or the API", async () => {
    const page = await newPage();
    await page.goto(await linkTo(victim));
    const cached = '/cached?Cache-Control=max-age=600';
    await page.evaluate((path) => fetch(path).then((reply) => reply.text()), cached);
    await page.goto(await linkTo(sibling));
    const target = originOf(victim);
    await page.evaluate(async (target) => {
      const loaded = (tag) =>
        new Promise((done) =>
          document.body.append(
            Object.assign(document.createElement(tag), { src: `${target}/ride`, onload: done, onerror: done }),
          ),
        );
      const options = { credentials: 'include', mode: 'no-cors', referrerPolicy: 'no-referrer' };
      await Promise.all([
        ...['img', 'script', 'iframe'].map(loaded),
        ...['GET', 'POST'].map((method) => fetch(`${target}/ride`, { ...options, method }).catch(() => {})),
      ]);
    }, target);
    expect(await opensSocket(page, `${target}/ride`)).toBe(false);

    const statusOf = async (url) => {
      const fetching = page.evaluate(
        (url) =>
          void fetch(url, {
            credentials: 'include',
            mode: 'no-cors',
            method: url.includes('health') ? 'POST' : 'GET',
          }).catch(() => {}),
        url,
      );
      return (await Promise.all([page.waitForResponse(url), fetching]))[0].status();
    };
    expect([await statusOf(target + cached), await statusOf(`${scheme}://localhost:${server.port}/health`)]).toEqual([
      403, 403,
    ]);

    await page.evaluate((target) => void (location.href = `${target}/ride?by=person`), target);
    await page.getByText('Another page sent you here').waitFor();
    expect((await reached()).filter((url) => url.startsWith('/ride'))).toEqual([]);
  });

  test('a person who is sent to a preview goes on with a click', async () => {
    const page = await newPage();
    await page.goto(await linkTo(victim));
    await page.goto(`http://${elsewhere.via}/?${originOf(victim)}/callback?code=1`);
    await page.click('a');
    await page.getByText('continue').click();
    expect((await shown(page)).url).toBe('/callback?code=1');
  });

  test("a guest can neither replace our cookie, nor set or clear a sibling's", async () => {
    const page = await newPage();
    await page.goto(await linkTo(victim));
    await page.goto(await linkTo(sibling));
    const ours = await page.context().cookies();
    const planted = ours.map(({ name }) => `${name}=x; Path=/; Secure`);
    const headers = [...planted, 'tossed=1; Domain=sbx.localhost'].map((value) => ['Set-Cookie', value]);
    await page.goto(`${originOf(sibling)}/?${new URLSearchParams([...headers, ['Clear-Site-Data', '"cookies"']])}`);
    await page.evaluate(`document.cookie = '${planted[0]}'`);
    expect(await page.context().cookies()).toEqual(expect.arrayContaining(ours));
    await page.goto(originOf(sibling));
    expect((await shown(page)).headers.cookie).toBe('tossed=1');
    await page.goto(originOf(victim));
    expect((await shown(page)).headers.cookie).toBeUndefined();
  });
});
