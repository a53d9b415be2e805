import { writeFileSync } from 'node:fs';
import { Sandbox } from 'e2b';
import { chromium } from 'playwright-core';

const sandbox = await Sandbox.create('browser');
const browser = await chromium.connectOverCDP(process.env.E2B_API_URL, {
  headers: {
    'E2b-Sandbox-Id': sandbox.sandboxId,
    'E2b-Sandbox-Port': '9222',
    'E2b-Traffic-Access-Token': sandbox.trafficAccessToken,
  },
});
const page = browser.contexts()[0].pages()[0];

await sandbox.files.write('hello.html', '<meta charset="utf-8"><h1>Hello, 世界 👋</h1>');
await page.goto('file:///home/user/hello.html');
writeFileSync('hello.png', await page.screenshot());
console.log(`hello.png shows "${await page.textContent('h1')}"`);

// Nothing allows this host, so the page says what would.
await page.goto('https://shop.example');
console.log(await page.textContent('body'));

await browser.close();
await sandbox.kill();
