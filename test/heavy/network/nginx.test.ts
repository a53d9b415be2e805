import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { auditOf, sandboxOn } from '../../support/fixtures.ts';
import { startApp } from '../../support/preview-app.mjs';
import { until } from '../../support/server.ts';
import { ServingServer, useNeighbour } from '../../support/serving.ts';
import { useAuthority } from '../../support/upstream.ts';

const manual = readFileSync(new URL('../../../docs/serving.md', import.meta.url), 'utf8');
const authority = useAuthority();
const neighbour = useNeighbour(authority);
const server = ServingServer.use({ flags: /^stockade serve (--behind-proxy.*)/m.exec(manual)[1].split(' ') });
let nginx;

beforeAll(async () => {
  const { certPath, keyPath } = authority.issue('stockade.example.com', '*.previews.example.net', '10.77.0.1');
  const block = /```nginx\n([^`]*)/
    .exec(manual)[1]
    .replace(/\S+fullchain.pem/, certPath)
    .replace(/\S+key.pem/, keyPath);
  writeFileSync(`${server.home}/nginx.conf`, `daemon off; pid ${server.home}/nginx.pid; events {} http { ${block} }`);
  nginx = spawn('nginx', ['-e', 'stderr', '-c', `${server.home}/nginx.conf`], { stdio: 'inherit' });
  await until(async () => (await neighbour.status('https://stockade.example.com/health')) === 200, 'nginx');
});
afterAll(() => nginx.kill() && once(nginx, 'exit'));

test("the SDK and previews work from another machine, through the manual's nginx", async () => {
  const env = JSON.parse((await server.cli(['env', '--json'])).stdout);
  expect(env).toMatchObject({ E2B_API_URL: 'https://stockade.example.com', E2B_DOMAIN: 'previews.example.net' });
  await neighbour.expectSdkToWork(env);
  expect((await auditOf(server, 'type=preview.request'))[0].details.from).toBe(neighbour.address);
});

test("a preview's page cannot name another host through the proxy", async () => {
  const sandbox = await sandboxOn(server);
  const headers = ['-H', `X-API-Key: ${server.key}`, '-H', 'X-Forwarded-Host: stockade.example.com'];
  expect(await neighbour.status('https://stockade.example.com/sandboxes', ...headers)).toBe(200);
  expect(await neighbour.status(`https://${sandbox.getHost(80)}/sandboxes`, ...headers)).toBe(403);
});

test('`stockade forward` works through it', async () => {
  const sandbox = await startApp(await sandboxOn(server));
  const env = { ...server.env, STOCKADE_API_URL: 'https://stockade.example.com' };
  const forward = neighbour.cli(['forward', sandbox.sandboxId, '3000'], env);
  onTestFinished(() => forward.kill());
  await once(forward.stdout, 'readable');
  expect(await neighbour.output('curl', '-s', 'http://127.0.0.1:3000/through')).toContain('"url":"/through"');
});
