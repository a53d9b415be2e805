import { readFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { Stockade } from '../src/client/index.ts';
import { output, useServer } from './support/fixtures.ts';
import { useUpstream } from './support/upstream.ts';

const forge = await useUpstream({ answer: (response) => response.end('sent') });
const server = useServer({
  config: JSON.stringify({
    pools: [],
    policies: { default: { network: [{ ask: 'forge.test', methods: ['POST'], via: `127.0.0.1:${forge.port}` }] } },
  }),
});
const client = () => new Stockade({ url: server.url, key: server.key });

test('a program explains a policy, answers what it holds, and reads the record', async () => {
  const { policies, approvals, audit } = client();
  expect(await policies.explain({ target: 'http://forge.test/a', method: 'POST' })).toMatchObject({ verdict: 'ask' });
  const sandbox = await server.create();
  const replies = output(
    sandbox,
    'curl -s -d one http://forge.test/a; curl -s -d two http://forge.test/b; curl -s other.test; true',
  );
  for await (const { type, approval } of await approvals.watch()) {
    if (type === 'settled' && approval.path === '/b') break;
    if (type === 'settled') continue;
    const { request, digest } = await approvals.get(approval.id);
    expect(await approvals.list()).toEqual([approval]);
    if (atob(request.bodyBase64) === 'one') await approvals.approve(approval.id, { digest });
    else await approvals.deny(approval.id, { note: 'not that one' });
  }
  expect(await replies).toMatch(/^sent.*not that one/s);
  expect((await policies.suggest({ sandbox: sandbox.sandboxId })).yaml).toContain('other.test');

  const types = [];
  for await (const { type } of audit.entries({ type: 'approval' })) types.push(type);
  expect(types).toEqual(['approval.request', 'approval.allow', 'approval.request', 'approval.deny']);
  const ends = audit.entries({ type: 'sandbox.end' }, { follow: true });
  const [{ value: end }] = await Promise.all([ends.next(), sandbox.kill()]);
  expect(await audit.latest({ sandbox: sandbox.sandboxId }, 1)).toEqual([end]);
  expect(await audit.verify([{ seq: end.id, hash: end.hash }])).toMatchObject({ ok: true });
  expect(await text(await audit.export({ type: 'sandbox.end' }))).toContain(sandbox.sandboxId);
});

test("the built client imports nothing but a few of Node's own modules", () => {
  const code = readFileSync(new URL('../dist/client.mjs', import.meta.url), 'utf8');
  const imported = [...code.matchAll(/^import .*"(.*)";$/gm)].map(([, name]) => name);
  expect(imported.filter((name) => !name.startsWith('node:'))).toEqual([]);
  expect(imported).toContain('node:http');
  expect(code.length).toBeLessThan(60_000);
});
