import { execFileSync, spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Sandbox as Desktop } from '@e2b/desktop';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Stockade } from '../../../src/client/index.ts';
import { auditOf, output, sandboxOn, useServer } from '../../support/fixtures.ts';
import { scratchDirectory } from '../../support/scratch.ts';
import { attempt, run, STOCKADE } from '../../support/server.ts';

const BACKGROUND = [46, 74, 102];
const WHITE = [255, 255, 255];
const QUICKLY = { chunkSize: 25, delayInMs: 10 };
const server = useServer({ config: 'pools: []\npolicies: { gvisor: { tier: gvisor } }' });
let browser;
let darkroom;

beforeAll(async () => {
  const executablePath = execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();
  browser = await chromium.launch({ executablePath, args: ['--disable-gpu'], env: { HOME: server.home } });
  darkroom = await browser.newPage();
});
afterAll(() => browser.close());

const soon = (look) => expect.poll(look, { timeout: 90_000, interval: 200 });
const titleOn = async (desktop) => desktop.getWindowTitle(await desktop.getCurrentWindowId());
const desktopPath = (sandbox, rest = '') => `/stockade/v1/sandboxes/${sandbox.sandboxId}/desktop${rest}`;

/** A PNG's size, and of a box in it the colour of the first pixel and the number of dark ones. */
function examine(png, box) {
  return darkroom.evaluate(
    async ([base64, [x, y, across = 1, down = 1]]) => {
      const picture = await createImageBitmap(await (await fetch(`data:image/png;base64,${base64}`)).blob());
      const { width, height } = picture;
      const context = new OffscreenCanvas(width, height).getContext('2d');
      context.drawImage(picture, 0, 0);
      const { data } = context.getImageData(x, y, across, down);
      const dark = data.filter((value, index) => index % 4 === 0 && value < 100).length;
      return { width, height, colour: [...data.slice(0, 3)], dark };
    },
    [Buffer.from(png).toString('base64'), box],
  );
}

async function boxOf(desktop, window) {
  const said = await output(desktop, `xwininfo -id ${window}`);
  return ['Absolute upper-left X', 'Absolute upper-left Y', 'Width', 'Height'].map((name) =>
    Number(new RegExp(`${name}: +(-?\\d+)`).exec(said)[1]),
  );
}

async function visit(url) {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 640, height: 400 } });
  onTestFinished(() => context.close());
  const page = await context.newPage();
  page.setDefaultTimeout(90_000);
  await page.goto(url, { waitUntil: 'commit' });
  return page;
}

/** The viewer's canvas, which has the size of what it shows. */
async function viewIn(page) {
  await page.waitForSelector('html.noVNC_connected');
  return page.locator('#noVNC_container canvas');
}

const sizeOf = (canvas) => canvas.evaluate(({ width, height }) => [width, height]);

function createDesktop(policy) {
  const options = { resolution: [1280, 800], dpi: 120, timeoutMs: 900_000, metadata: { 'stockade.policy': policy } };
  return Desktop.create({ ...server.sdk, ...options });
}

/** A window that opens while the desktop is still starting is not given the focus. */
async function openEditor(desktop) {
  await desktop.files.write('note.txt', '');
  await desktop.open('note.txt');
  const activate = 'xdotool search --onlyvisible --name note.txt windowactivate';
  await soon(() =>
    desktop.commands
      .run(activate)
      .then(() => titleOn(desktop))
      .catch(String),
  ).toContain('note.txt');
}

const denialsOf = ({ sandboxId }) => auditOf(server, `type=network.deny&sandbox=${sandboxId}`);

describe("the SDK's desktop", () => {
  let desktop;
  let editor;
  const linkTo = async (url) => (await new Stockade({ url: server.url, key: server.key }).previews.link(url)).url;
  const saved = () => desktop.files.read('note.txt');

  beforeAll(async () => {
    desktop = await createDesktop('default');
  });
  afterAll(() => desktop.kill());

  test('the desktop has the size and the DPI that were asked for, and none of the polls for it failed', async () => {
    expect(await desktop.getScreenSize()).toEqual({ width: 1280, height: 800 });
    const commands = await auditOf(server, `type=command.start&sandbox=${desktop.sandboxId}`);
    expect(commands.filter(({ message }) => message.includes('pgrep -x xfwm4'))).toHaveLength(1);
    await soon(() => output(desktop, 'xrdb -query')).toContain('Xft.dpi:\t120');
  });

  test('what is typed in an editor is on the screen and in the saved file', async () => {
    await openEditor(desktop);
    [editor] = await desktop.getApplicationWindows('mousepad');
    const [x, y] = await boxOf(desktop, editor);
    const inkOnPage = async () => examine(await desktop.screenshot(), [x + 20, y + 42, 500, 100]);
    await soon(inkOnPage).toMatchObject({ width: 1280, height: 800, colour: WHITE, dark: 0 });
    // More characters than there are keys to lend them.
    const many = String.fromCodePoint(...Array.from({ length: 60 }, (_, index) => 0x4e00 + index));
    const text = `Grüße, ÜÉ Яя 🙂 € '"$HOME\n${many}\nend`;
    await desktop.write(text, QUICKLY);
    // As on a busy host, where this key must not repeat.
    await desktop.commands.run('xdotool keydown x sleep 0.8 keyup x');
    await desktop.press('backspace');
    await desktop.press(['ctrl', 's']);
    await soon(saved).toBe(text);
    await soon(async () => (await inkOnPage()).dark).toBeGreaterThan(300);
  });

  test("the stream's address says how to get in, and a link to it shows the desktop and takes keys", async () => {
    await desktop.stream.start({ requireAuth: true });
    const url = desktop.stream.getUrl({ authKey: desktop.stream.getAuthKey() });
    const page = await visit(url);
    expect(await page.locator('code').textContent()).toBe(`stockade desktop ${desktop.sandboxId}`);
    await page.goto(await linkTo(desktop.stream.getUrl({ authKey: 'wrong' })));
    await page.getByText('password check failed').waitFor();
    await page.goto(await linkTo(url));
    const canvas = await viewIn(page);
    expect(await sizeOf(canvas)).toEqual([1280, 800]);
    await soon(async () => (await examine(await page.screenshot(), [320, 280])).colour).toEqual(WHITE);
    await canvas.click();
    // The editor may handle the click after the first keys, which drops the selection.
    await soon(async () => {
      for (const key of ['Control+a', 'o', 'k', 'Control+s']) await page.keyboard.press(key, { delay: 100 });
      return saved();
    }).toBe('ok');
  });

  test('a stream that hangs is stopped, the next shows one window, and a drag moves that', async () => {
    await desktop.commands.run('pkill -STOP -x x11vnc');
    await desktop.stream.stop();
    await desktop.stream.start({ requireAuth: false, windowId: editor });
    onTestFinished(() => desktop.stream.stop());
    const [x, y, ...size] = await boxOf(desktop, editor);
    expect(await sizeOf(await viewIn(await visit(await linkTo(desktop.stream.getUrl()))))).toEqual(size);
    await desktop.drag([x + 100, y - 12], [x - 50, y - 62]);
    await soon(() => boxOf(desktop, editor)).toEqual([x - 150, y - 50, ...size]);
  });

  test('Chromium opens straight at a page, which gets clicks, scrolling and text', async () => {
    const script = `onmousedown = (e) => document.title += e.button; ondblclick = () => document.title += 'D';
      oncontextmenu = () => false; onwheel = (e) => document.title += e.deltaY > 0 ? 'v' : '^';
      onkeypress = (e) => document.title += e.key; onmousemove = () => { onmousemove = null; document.title = 'got:' }`;
    await desktop.files.write(
      'page.html',
      `<meta charset="utf-8"><title>ready</title><textarea autofocus></textarea><script>${script}</script>`,
    );
    await desktop.launch('google-chrome', 'page.html');
    await soon(() => titleOn(desktop)).toContain('ready');
    let x = 400;
    await soon(() => desktop.moveMouse(++x, 400).then(() => titleOn(desktop))).toContain('got:');
    await desktop.rightClick(300, 300);
    // The pointer is there already, for which xdotool by itself would wait 15 seconds.
    expect((await attempt(desktop, 'timeout 10 xdotool mousemove --sync 300 300')).exitCode).toBe(0);
    await desktop.middleClick(300, 300);
    await desktop.doubleClick(350, 300);
    await desktop.leftClick(500, 500);
    await desktop.scroll('down');
    await soon(() => titleOn(desktop)).toMatch(/v /);
    await desktop.scroll('up');
    await soon(() => titleOn(desktop)).toContain('^');
    await desktop.write('É你', QUICKLY);
    await soon(() => titleOn(desktop)).toMatch(/^got:2100D?0v+\^+É你 /);
    expect(await desktop.getCursorPosition()).toEqual({ x: 500, y: 500 });
  });

  test("the desktop's own programs have been denied nothing", async () => {
    expect(await denialsOf(desktop)).toEqual([]);
  });
});

test('under gVisor it starts, opens an editor, types and takes a picture', { timeout: 360_000 }, async () => {
  const desktop = await createDesktop('gvisor');
  onTestFinished(() => desktop.kill());
  await openEditor(desktop);
  await desktop.write('typed', QUICKLY);
  await desktop.press(['ctrl', 's']);
  await soon(() => desktop.files.read('note.txt')).toBe('typed');
  await soon(async () => examine(await desktop.screenshot(), [640, 500])).toMatchObject({ width: 1280, colour: WHITE });
  expect(await denialsOf(desktop)).toEqual([]);
});

test('the example types in an editor', async () => {
  const cwd = scratchDirectory();
  const root = resolve(import.meta.dirname, '../../..');
  const example = `${root}/examples/desktop.mjs`;
  expect(readFileSync(`${root}/docs/desktop.md`, 'utf8')).toContain(readFileSync(example, 'utf8'));
  expect(await run('node', [example], { cwd, env: server.env })).toEqual({
    status: 0,
    stdout: 'Hello, desktop\n',
    stderr: '',
  });
  expect(await examine(readFileSync(`${cwd}/desktop.png`), [640, 500])).toMatchObject({ width: 1280, colour: WHITE });
});

describe('stockade desktop', () => {
  test('makes a desktop that lasts as long as it does, which is private even under "open"', async () => {
    const args = ['desktop', '--policy', 'open', '--resolution', '800x500'];
    const cli = spawn(STOCKADE, args, { env: { PATH: process.env.PATH, ...server.env } });
    onTestFinished(() => cli.kill());
    let said = '';
    for (const stream of [cli.stdout, cli.stderr]) stream.on('data', (text) => (said += text));
    await soon(() => said).toContain('For another link');
    const [link, id] = /http:\/\/6080-(\w+)\S+/.exec(said);
    const canvas = await viewIn(await visit(link));
    expect([await sizeOf(canvas), (await canvas.boundingBox()).width]).toEqual([[800, 500], 640]);
    for (const url of [link, new URL('/vnc.html', link).href])
      expect(await (await visit(url)).locator('h1').textContent()).toBe('This preview is private');
    const again = await server.cli(['desktop', id, '--json']);
    expect(await sizeOf(await viewIn(await visit(JSON.parse(again.stdout).url)))).toEqual([800, 500]);
    cli.kill('SIGINT');
    await soon(async () => (await server.api('GET', `/sandboxes/${id}`)).status).toBe(404);
  });

  test('is refused under "strict", where the API still starts one desktop and takes its picture', async () => {
    const sandbox = await sandboxOn(server, { template: 'desktop', policy: 'strict' });
    expect((await server.cli(['desktop', sandbox.sandboxId])).stderr).toContain('allows no previews');
    const take = (key = server.key) =>
      fetch(server.url + desktopPath(sandbox, '/screenshot'), { headers: { 'X-API-Key': key } });
    expect((await take()).status).toBe(409);
    const starts = await Promise.all([1, 2].map(() => server.api('POST', desktopPath(sandbox), { body: {} })));
    expect(starts.map(({ status, body }) => body ?? status)).toEqual([204, 204]);
    expect(await output(sandbox, 'pgrep -cx xfce4-session')).toBe('1\n');
    await soon(async () => examine(await (await take()).arrayBuffer(), [900, 700])).toMatchObject({
      width: 1024,
      colour: BACKGROUND,
    });
    await server.api('PUT', '/stockade/v1/projects/other', { body: {} });
    const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { project: 'other' } })).body;
    expect((await take(key)).status).toBe(404);
  });

  test('says when a sandbox has no desktop, and passes on nothing but a PNG of bounded size', async () => {
    const sandbox = await sandboxOn(server);
    expect(await server.cli(['desktop', sandbox.sandboxId])).toMatchObject({
      status: 125,
      stderr: expect.stringContaining('has no desktop'),
    });
    for (const [profile, status] of [
      ['echo "<script>"; exit', 503],
      ['exec cat /dev/zero', 413],
    ]) {
      await sandbox.files.write('.bash_profile', profile);
      expect((await server.api('GET', desktopPath(sandbox, '/screenshot'))).status).toBe(status);
    }
  });
});
