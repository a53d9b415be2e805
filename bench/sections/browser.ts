import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { BrowserContext } from 'playwright-core';
import { SERVICE_PORTS } from '../../src/core/service-ports.ts';
import { bareChromium } from '../bare/chromium.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler } from '../sampling.ts';
import type { Defer } from '../scope.ts';
import type { Section } from '../section.ts';
import { expectSame } from '../side.ts';
import { Stockade } from '../stockade.ts';

const PAGE = `<!doctype html><title>Report</title><h1>Report</h1>${'<p>A line of text on the page.'.repeat(30)}`;
const VIEWPORT = ['--window-size=1280,800', '--screen-info={1280x800}'];

interface Opened {
  context: BrowserContext | undefined;
  url: string;
  close(): Promise<unknown>;
}

async function serveSite(defer: Defer): Promise<string> {
  const site = createServer((_, response) => response.setHeader('Content-Type', 'text/html').end(PAGE));
  await once(site.listen(0, '127.0.0.1'), 'listening');
  defer(() => site.close().closeAllConnections());
  return `127.0.0.1:${(site.address() as AddressInfo).port}`;
}

/** Each sample runs from the call that opens a browser to the picture. Both sides use the page that it starts with. */
function screenshotSampler(stockade: Stockade, open: () => Promise<Opened>): Sampler {
  return async () => {
    await stockade.settle();
    const startedAt = performance.now();
    const { context, url, close } = await open();
    const page = context?.pages()[0];
    await page?.goto(url);
    const picture = await page?.screenshot();
    const elapsedMs = performance.now() - startedAt;
    expectSame('the screenshot', `${await page?.title()} ${picture?.readUInt32BE(16)}`, 'Report 1280');
    await close();
    return elapsedMs;
  };
}

export const browser: Section = {
  name: 'browser',
  summary: 'create and first screenshot of a page, with a pool and with none',
  needs: [],
  templates: ['browser'],
  async measure({ scale, signal, scratch }, defer) {
    const { chromium } = await import('playwright-core');
    const via = await serveSite(defer);
    const executablePath = await bareChromium(`${scratch}/chromium`, defer);
    const config = { defaultPolicy: 'site', policies: { site: { network: [{ allow: 'site.test:80', via }] } } };
    const stockade = await Stockade.start(0, signal, defer, config);
    const theirs = screenshotSampler(stockade, async () => {
      const context = await chromium.launchPersistentContext('', { executablePath, viewport: null, args: VIEWPORT });
      return { context, url: `http://${via}/`, close: () => context.close() };
    });
    const ours = screenshotSampler(stockade, async () => {
      const { sandbox, destroy } = await stockade.create(undefined, 'browser');
      const headers = {
        Host: sandbox.getHost(SERVICE_PORTS.cdp),
        'E2b-Traffic-Access-Token': sandbox.trafficAccessToken ?? '',
      };
      const connected = await chromium.connectOverCDP(`ws://127.0.0.1:${stockade.port}`, { headers });
      return {
        context: connected.contexts()[0],
        url: 'http://site.test/',
        close: () => connected.close().then(destroy),
      };
    });
    const rows: Row[] = [];
    for (const size of [0, scale(2, 1)]) {
      await stockade.setPool('browser', size);
      const taken = await interleave({ rounds: scale(15, 1), warmUps: scale(2, 0), signal }, { theirs, ours });
      const what = `Create and first screenshot, ${size > 0 ? `warm pool of ${size}` : 'no pool'}`;
      rows.push(compareMedians(what, taken.ours, 'bare Chromium', taken.theirs, size > 0 ? 0.5 : undefined));
    }
    return rows;
  },
};
