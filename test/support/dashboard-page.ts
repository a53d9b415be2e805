import { execFileSync } from 'node:child_process';
import axe from 'axe-core';
import { chromium } from 'playwright-core';
import { afterAll, beforeAll } from 'vitest';

/** The host's Chromium, for the enclosing suite. `complaints` has what any page's policy refused, and what it threw. */
export function useBrowser(server, env = {}) {
  let browser;
  const complaints = [];
  beforeAll(async () => {
    const executablePath = execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();
    const quiet = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map(
      (name) => `--disable-${name}`,
    );
    browser = await chromium.launch({ executablePath, args: quiet, env: { HOME: server.home, ...env } });
  });
  afterAll(() => browser.close());

  async function newPage(url, options) {
    const page = await (await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options })).newPage();
    page.setDefaultTimeout(30_000);
    page.on('pageerror', (error) => complaints.push(error.stack || error.message));
    page.on('dialog', (dialog) => complaints.push(dialog.message()));
    page.on('console', (line) => /Content Security|Trusted/i.test(line.text()) && complaints.push(line.text()));
    await page.goto(url);
    return page;
  }
  return { complaints, newPage };
}

/** Goes to a screen, and waits for a text of it. */
export async function visit(page, place, text) {
  await page.evaluate(async (hash) => {
    if (location.hash === hash) return;
    await new Promise((changed) => {
      addEventListener('hashchange', changed, { once: true });
      location.assign(hash);
    });
  }, `#/${place}`);
  await shown(page, text);
  await page.waitForFunction(() => !document.querySelector('.loading'));
}

export const shown = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();

/** A button that is busy takes no click. */
export const press = (within, name) =>
  within.getByRole('button', { name, exact: true }).and(within.locator(':not([aria-busy=true])')).click();

/** Fills in the dialog that is open, and sends it. */
export async function submit(page, values = {}) {
  const dialog = page.getByRole('dialog');
  for (const [label, value] of Object.entries(values)) await dialog.getByLabel(label, { exact: true }).fill(value);
  await dialog.locator('[type=submit]').click();
}

/** What axe finds in the light theme and, of all that depends on colour, in the dark. */
export async function faultsOf(page) {
  if (!(await page.evaluate(() => 'axe' in window))) await page.evaluate(axe.source);
  return page.evaluate(async () => {
    const faults = [];
    for (const [theme, runOnly] of [['light'], ['dark', ['color-contrast', 'link-in-text-block']]]) {
      document.documentElement.dataset.theme = theme;
      const { violations } = await window.axe.run({ runOnly, preload: false, resultTypes: ['violations'] });
      faults.push(...violations.map(({ id, nodes }) => `${theme} ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`));
    }
    return faults;
  });
}
