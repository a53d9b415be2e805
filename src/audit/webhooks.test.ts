import { expect, onTestFinished, test, vi } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { until } from '../../test/support/server.ts';
import { useUpstream } from '../../test/support/upstream.ts';
import { posterFor } from '../gate/poster.ts';
import { pause } from './pause.ts';
import { queryAudit } from './query.ts';
import { signatureHeaders, Webhooks } from './webhooks.ts';

vi.mock('./pause.ts', { spy: true });

const failing = await useUpstream({ answer: (response) => response.writeHead(500).end() });
const silent = await useUpstream({ answer() {} });
const elsewhere = await useUpstream();
const post = posterFor(() => ({ trust: [], resolvers: [], noProxy: [] }));

const hook = ({ via }) => ({
  url: { sensitive: `http://${via}` },
  secret: { sensitive: 'AAAA' },
  events: ['approval'],
});

test("the signature is that of Standard Webhooks' own example", () => {
  const secret = { sensitive: 'MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw' };
  expect(signatureHeaders(secret, 'msg_p5jXN8AQM9LWM0D4loKWxJek', 1_614_265_330_999, '{"test": 2432232314}')).toEqual({
    'webhook-id': 'msg_p5jXN8AQM9LWM0D4loKWxJek',
    'webhook-timestamp': '1614265330',
    'webhook-signature': 'v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=',
  });
});

test('a stuck receiver holds up no other, its queue is bounded, and all that it missed is on record', async () => {
  const log = await closedLog(0);
  const losses = () => queryAudit(log.store, { type: 'webhook.lost', limit: 99 });
  await log.session(async (audit) => {
    const webhooks = new Webhooks({ audit, post, log: log.warn, publicUrl: () => '' });
    webhooks.configure([hook(silent), hook(elsewhere)]);
    for (const type of ['approval.request', 'alert', 'approval.deny']) await audit.record(event('', { type }));
    await until(() => elsewhere.received.length === 2 && elsewhere.open.size === 0, 'the other receiver');
    expect(elsewhere.received.map(({ body }) => JSON.parse(body).type)).toEqual(['approval.request', 'approval.deny']);
    webhooks.configure([hook(silent)]);
    await Promise.all(Array.from({ length: 1000 }, () => audit.record(event('', { type: 'approval.request' }))));
    await until(async () => (await losses()).length === 2, 'the overflow');
    await webhooks.close(0);
  });
  expect((await losses()).reduce((sum, { details }) => sum + (details.repeats ?? 1), 0)).toBe(1002);
});

test('a message is sent six times under one id, ever more slowly, and its loss is then on record', async () => {
  pause.mockClear().mockResolvedValue();
  onTestFinished(() => pause.mockReset());
  const log = await closedLog(0);
  await log.session(async (audit) => {
    new Webhooks({ audit, post, log: log.warn, publicUrl: () => '' }).configure([hook(failing)]);
    await audit.record(event('', { type: 'approval.request' }));
    await until(async () => (await log.messages()).length === 2, 'the loss');
  });
  expect((await log.messages())[1]).toBe('webhooks.0 was not told of entry 1 (approval.request): it answered 500');
  expect(pause.mock.calls.map(([ms]) => ms)).toEqual([1000, 5000, 30_000, 120_000, 600_000]);
  const ids = failing.received.map(({ headers }) => headers['webhook-id']);
  expect(ids).toEqual(Array(6).fill(ids[0]));
  expect(log.warn).toHaveBeenCalledTimes(1);
});
