import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { faultsOf, press, shown, submit, useBrowser, visit } from '../../support/dashboard-page.ts';
import { HOSTILE, HOSTILE_SHOWN, populate, useScene } from '../../support/dashboard-scene.ts';
import { output } from '../../support/fixtures.ts';
import { attempt, until } from '../../support/server.ts';
import { newKey, sessionOn, sh } from '../../support/sessions.ts';

const { server, forge } = await useScene();
const { newPage, complaints } = useBrowser(server);
const PHONE = { width: 360, height: 740 };
let page;
let link;
let sandbox;
let session;
let home;

beforeAll(async () => {
  link = (await server.cli(['dashboard'])).stdout.trim();
  page = await newPage(link);
});
afterEach(() => expect(complaints.splice(0)).toEqual([]));

/** What must hold of whatever is on the screen. */
async function expectSound(what, on = page) {
  expect(await faultsOf(on), what).toEqual([]);
  expect(await on.evaluate(() => document.title + document.body.textContent), what).not.toMatch(
    /[^\P{Cc}\n\t]|\p{Bidi_Control}/u,
  );
  expect(await on.locator('main :is(img[src=x], script, b)').count(), what).toBe(0);
  const desktop = on.viewportSize();
  await on.setViewportSize(PHONE);
  await expect
    .poll(() => on.evaluate(() => document.documentElement.scrollWidth), { message: what, timeout: 20_000 })
    .toBe(PHONE.width);
  await on.setViewportSize(desktop);
}

test('a link signs in once, and leaves no cookie and no secret in the address', async () => {
  await shown(page, 'stockade run -it -- bash');
  await expectSound('no sandboxes');
  expect([page.url(), await page.context().cookies()]).toEqual([`${server.url}/dashboard/#/`, []]);
  const second = await newPage(link);
  onTestFinished(() => second.context().close());
  await shown(second, 'This link has been used');
  await expectSound('the sign-in', second);
});

describe('with an agent at work', () => {
  beforeAll(async () => {
    ({ sandbox, session } = await populate(server));
    home = `sandboxes/${sandbox.sandboxId}`;
  });

  test('every screen is accessible in both themes, fits a phone, and shows guest text as text', async () => {
    const screens = {
      sandboxes: `note=${HOSTILE_SHOWN}`,
      [home]: `echo '${HOSTILE_SHOWN}'`,
      [`${home}/files`]: `notes ${HOSTILE_SHOWN}`,
      [`${home}/files?path=${encodeURIComponent(`notes ${HOSTILE}`)}`]: /^<img src=x/,
      [`${home}/previews`]: 'Open the desktop',
      [`${home}/network`]: 'methods: [PUT]',
      sessions: session.id,
      [`sessions/${session.id}`]: 'Called acme/large',
      [`sessions/${session.id}/output`]: `said ${HOSTILE_SHOWN}`,
      deployments: 'site--default',
      'deployments/site': 'current',
      'deployments/site/output': HOSTILE_SHOWN,
      approvals: 'Nothing is waiting',
      'audit?text=onerror': `echo '${HOSTILE_SHOWN}'`,
      spend: '$50.00',
      templates: 'worker',
      'templates/worker': 'compiled <b>\\u202eit</b>',
      snapshots: 'ready',
      volumes: 'cache',
      policies: 'your default',
      'policies/coder': 'adds the secret forge',
      secrets: 'never',
      keys: HOSTILE_SHOWN,
    };
    for (const [place, expected] of Object.entries(screens)) {
      await visit(page, place, expected);
      await expectSound(place);
    }
  });

  test('one timeline has commands, cells, decisions, model and tool calls, and a denial gives its rule', async () => {
    await visit(page, home, 'Calling the tool tickets.search');
    for (const line of [
      'Allowed GET https://api.example.com/repos/acme/site',
      'Running a cell as user: echo $((6 * 7))',
      'Called acme/large',
      '9,049 tokens · $0.0348',
    ])
      await shown(page, line);
    await page.locator('.plot canvas').nth(2).waitFor();
    await page.getByRole('link', { name: 'denials' }).click();
    await expect.poll(() => page.locator('.event').count(), { timeout: 20_000 }).toBe(1);
    expect(await page.locator('.event pre').textContent()).toBe(
      '- { allow: api.example.com, methods: [PUT], paths: ["/repos/acme/site/topics"] }',
    );
  });

  test('the terminal runs a shell in colour, lets the keyboard out, and hangs up when it is left', async () => {
    await visit(page, `${home}/terminal`, 'user@');
    await page.keyboard.insertText("echo $$ >pid; printf '\\e[38;2;255;170;0m%s\\e[0m\\n' é$((6 * 7))");
    await page.keyboard.press('Enter');
    await shown(page, 'é42');
    expect(await page.getByText('é42').evaluate((node) => getComputedStyle(node).color)).toBe('rgb(255, 170, 0)');
    await expectSound('the terminal');
    await page.keyboard.press('Control+.');
    expect(await page.evaluate(() => document.activeElement.textContent)).toBe('Terminal');
    await visit(page, 'volumes', 'cache');
    await until(async () => (await attempt(sandbox, 'kill -0 $(cat pid)')).exitCode !== 0, 'the shell to end');
  });

  test("a session's timeline goes on in its next sandbox, and has no other's", async () => {
    await visit(page, `sessions/${session.id}?kind=models`, 'Called acme/large');
    await press(page, 'Resume');
    await page.getByText('Called acme/large').nth(1).waitFor();
    const { body } = await server.api('GET', `/stockade/v1/sessions/${session.id}/timeline`);
    const made = body.filter(({ type }) => type === 'sandbox.create').map((entry) => entry.sandbox);
    expect([made.length, made.includes(sandbox.sandboxId)]).toEqual([2, false]);
    const { key } = await newKey(server, { role: 'admin', project: 'other' });
    expect((await server.api('GET', `/stockade/v1/sessions/${session.id}/timeline`, { key })).status).toBe(404);
  });

  test("a session's terminal is drawn as one", async () => {
    const { id } = await sessionOn(server, {
      tty: { cols: 80, rows: 24 },
      command: sh("printf 'wrong\\r\\033[Kright'"),
    });
    await visit(page, `sessions/${id}/output`, /^right$/);
  });

  test("files go in and out, and a guest's page is never rendered", async () => {
    await visit(page, `${home}/files`, 'page.html');
    await page
      .locator('[type=file]')
      .setInputFiles({ name: 'é.bin', mimeType: 'text/html', buffer: Buffer.of(0, 255) });
    await page.getByRole('link', { name: 'é.bin' }).click();
    await shown(page, '000000 00ff');
    await page.goBack();
    await page.getByRole('link', { name: 'page.html' }).click();
    await shown(page, '<script>document.title');
    const [download] = await Promise.all([page.waitForEvent('download'), press(page, 'Download')]);
    expect(await text(await download.createReadStream())).toBe(await sandbox.files.read('page.html'));
    const other = await page.context().newPage();
    onTestFinished(() => other.close());
    await expect(other.goto(download.url())).rejects.toThrow();
  });

  test('a preview opens on an origin of its own, with no hold on the dashboard', async () => {
    await sandbox.commands.run('python3 -m http.server 3000', { background: true, timeoutMs: 0 });
    await output(sandbox, 'until curl -so /dev/null localhost:3000; do sleep 0.05; done');
    await visit(page, `${home}/previews`, 'Web server');
    const [preview] = await Promise.all([page.context().waitForEvent('page'), press(page, 'Open preview')]);
    onTestFinished(() => preview.close());
    await shown(preview, 'Directory listing');
    expect(await preview.evaluate(() => [location.host, window.opener, localStorage.length])).toEqual([
      sandbox.getHost(3000),
      null,
      0,
    ]);
    await press(page, 'Open the desktop');
    await shown(page, 'This sandbox has no desktop');
    await shown(page, /^Make it from the template/);
  });

  test('an approver sees only the inbox, and there exactly what will be sent', async () => {
    const { key } = await newKey(server, { role: 'approver' });
    const desk = await newPage(server.url);
    onTestFinished(() => desk.context().close());
    await desk.getByLabel('API key').fill(key);
    await desk.keyboard.press('Enter');
    await shown(desk, 'Nothing is waiting');
    expect(await desk.getByRole('navigation', { name: 'Main' }).getByRole('link').allTextContents()).toEqual([
      'Approvals',
    ]);
    expect(await desk.evaluate(() => JSON.stringify([localStorage, sessionStorage]))).not.toContain(key);

    const body = gzipSync(`pay\u200b ${HOSTILE}`);
    await sandbox.files.write('body', new Blob([body]));
    const post = () =>
      attempt(sandbox, "curl -sS -H 'Content-Encoding: gzip' --data-binary @body 'https://api.example.com/pay?to=x'");
    const choose = () => desk.getByRole('link', { name: 'POST https://api.example.com/pay' }).click();
    forge.received.length = 0;
    const first = post();
    await choose();
    for (const line of [
      '/pay?to=x',
      'the secret forge',
      'pay‹200B› <img src=x onerror=alert(1)>‹202E›gnp.exe‹1B›[2J',
      '1f8b 08',
    ])
      await shown(desk, line);
    await expectSound('a held request', desk);
    expect(forge.received).toEqual([]);
    await press(desk, 'Approve once');
    expect([(await first).stdout, forge.received.map((request) => request.body)]).toEqual(['ok', [body]]);

    await shown(desk, 'Nothing is waiting');
    const second = post();
    await choose();
    await press(desk, 'Deny');
    await submit(desk, { Note: 'Not twice' });
    expect([(await second).stdout, forge.received.length]).toEqual([expect.stringContaining('Not twice'), 1]);

    const token = await desk.evaluate(() => localStorage.getItem('stockade.sign-in'));
    await press(desk, 'Sign out');
    await shown(desk, 'Sign in to Stockade');
    expect((await server.api('GET', '/stockade/v1/approvals', { key: token })).status).toBe(401);
  });

  test('a sandbox is made, paused, resumed, forked and killed, and keeps its timeline', async () => {
    const idShown = () => page.getByRole('heading', { level: 1 }).textContent();
    await visit(page, 'sandboxes', 'New sandbox');
    await press(page, 'New sandbox');
    await submit(page, { 'Ends after': 'soon' });
    await shown(page, 'Write it as 30m');
    await expectSound('a dialog');
    await submit(page, { 'Ends after': '10m' });
    await shown(page, 'Creating a sandbox from base under the policy default');
    const id = await idShown();
    for (const name of ['Pause', 'Resume']) await press(page, name);
    await page.getByRole('button', { name: 'Pause', exact: true }).waitFor();
    await press(page, 'Fork');
    await until(async () => (await idShown()) !== id, 'the copy');
    const copy = await idShown();
    await press(page, 'Kill');
    await submit(page);
    await shown(page, /^ended$/);
    await shown(page, 'sandbox.end');
    const live = (await server.api('GET', '/stockade/v1/sandboxes')).body.map((each) => each.id);
    expect([live.includes(id), live.includes(copy)]).toEqual([true, false]);
  });

  test('a deployment is opened, rolled back and deleted', async () => {
    await server.api('POST', '/stockade/v1/deployments', { body: { name: 'site', env: { NEXT: '1' } } });
    await visit(page, 'deployments/site', 'NEXT');
    await press(page, 'Roll back');
    await submit(page);
    await page.getByText('NEXT').waitFor({ state: 'detached' });
    const [site] = await Promise.all([page.context().waitForEvent('page'), press(page, 'Open')]);
    await shown(site, 'Directory listing');
    await site.close();
    await press(page, 'Delete');
    await submit(page);
    await shown(page, 'No deployments yet');
  });

  test('a policy is tried, and its layers are reviewed', async () => {
    await visit(page, 'policies/strict', 'It opens nothing');
    await page.getByLabel('URL, or host and port').fill('https://wiki.example/');
    await press(page, 'Decide');
    await shown(page, /^- { allow: wiki.example/);
    await press(page, 'Run the review');
    await page.getByText('boundary', { exact: true }).click({ timeout: 90_000 });
    await shown(page, 'What stops them next');
    await expectSound('a review');
  });

  test('secrets, volumes and keys are made and removed, and only a key makes one that lasts', async () => {
    const listed = async (what) => (await server.api('GET', `/stockade/v1/${what}`)).body;
    const made = { secret: { Value: 'hunter2', 'May be sent to': 'wiki.example' }, volume: { Size: '64MiB' } };
    for (const [what, values] of Object.entries(made)) {
      await visit(page, `${what}s`, `New ${what}`);
      await press(page, `New ${what}`);
      await submit(page, { Name: 'spare', ...values });
      await press(page.getByRole('row', { name: 'spare' }), 'Delete');
      await submit(page);
      await until(async () => (await listed(`${what}s`)).every(({ name }) => name !== 'spare'), `the ${what} to go`);
    }
    await visit(page, 'keys', 'yours');
    await press(page, 'New key');
    await submit(page, { Name: 'brief' });
    await shown(page, 'It expires in');
    await press(page, 'Done');
    await press(page, 'New key');
    await submit(page, { Name: 'lasting', 'Your own admin key': server.key });
    await shown(page, 'It does not expire');
    await press(page, 'Done');
    await press(page.getByRole('row', { name: 'lasting' }), 'Revoke');
    await submit(page);
    await shown(page, /^revoked$/);
  });

  test('a page whose sign-in is ended elsewhere says so', async () => {
    await server.cli(['dashboard', '--sign-out']);
    await shown(page, 'This sign-in has ended');
  });
});
