import { expect, test } from 'vitest';
import { useListener, useUpstream } from '../../../../test/support/upstream.ts';
import { front } from './front.ts';

const gateway = await useUpstream();
let open;
const ready = new Promise((resolve) => (open = resolve));
const { via } = await useListener(front({ port: gateway.port, ready, isHealthy: async () => false }, '/health'));
const FORWARDED = { 'X-Forwarded-For': '127.0.0.1', 'X-Forwarded-Proto': 'https', 'X-Forwarded-Host': 'claw.test' };

test('a request waits for the gateway, and a health check does not', async () => {
  const reply = fetch(`http://${via}/chat`, { method: 'POST', body: 'Hello' });
  expect((await fetch(`http://${via}/health`)).status).toBe(503);
  expect(gateway.received).toEqual([]);
  open();
  expect(await (await reply).text()).toBe('ok');
  expect(String(gateway.received[0].body)).toBe('Hello');
});

test.each([
  ['https://claw.test', `http://${gateway.via}`],
  ['https://other.test', 'https://other.test'],
  ['null', 'null'],
])("only the UI's own origin passes for local: %s", async (Origin, expected) => {
  open();
  await fetch(`http://${via}/`, { headers: { ...FORWARDED, Origin } });
  const { headers } = gateway.received.at(-1);
  expect([headers.origin, headers['x-forwarded-for']]).toEqual([expected, undefined]);
});
