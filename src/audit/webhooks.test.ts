import { expect, test } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { until } from '../../test/support/server.ts';
import { useAuthority, useUpstream } from '../../test/support/upstream.ts';
import { Poster } from './poster.ts';
import { queryAudit } from './query.ts';
import { signatureHeaders, Webhooks } from './webhooks.ts';

const ca = useAuthority();
const secure = await useUpstream({ tls: ca.issue('127.0.0.1') });
const misnamed = await useUpstream({ tls: ca.issue('other.test') });
const silent = await useUpstream({ answer() {} });
const elsewhere = await useUpstream();
const redirecting = await useUpstream({
  answer: (response) => response.writeHead(307, { Location: `http://${elsewhere.via}` }).end(),
});

const post = (url, trust = [], timeoutMs = 20_000) =>
  new Poster(() => trust).post({
    url: { sensitive: url },
    headers: {},
    body: 'x',
    timeoutMs,
    signal: new AbortController().signal,
  });

test("the signature is that of Standard Webhooks' own example", () => {
  const secret = { sensitive: 'MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw' };
  expect(signatureHeaders(secret, 'msg_p5jXN8AQM9LWM0D4loKWxJek', 1_614_265_330_999, '{"test": 2432232314}')).toEqual({
    'webhook-id': 'msg_p5jXN8AQM9LWM0D4loKWxJek',
    'webhook-timestamp': '1614265330',
    'webhook-signature': 'v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=',
  });
});

test('nothing is posted to a server that cannot prove its name, or along a redirect', async () => {
  await expect(post(`https://${secure.via}`)).rejects.toThrow('UNABLE_TO_VERIFY');
  await expect(post(`https://${misnamed.via}`, [ca.pem])).rejects.toThrow('ALTNAME');
  await expect(post(`http://${redirecting.via}`)).rejects.toThrow('answered 307');
  expect([secure, misnamed, elsewhere].flatMap(({ received }) => received)).toEqual([]);
  await post(`https://user:word@${secure.via}`, [ca.pem]);
  expect(secure.received[0].headers.authorization).toBe(`Basic ${btoa('user:word')}`);
});

test('a receiver that never answers is given up', async () => {
  await expect(post(`http://${silent.via}`, [], 50)).rejects.toThrow('no answer');
  await until(() => silent.open.size === 0, 'the connection to close');
});

test('a stuck receiver holds up no other, its queue is bounded, and all that it missed is on record', async () => {
  const log = await closedLog(0);
  const hook = ({ via }) => ({
    url: { sensitive: `http://${via}` },
    secret: { sensitive: 'AAAA' },
    events: ['approval'],
  });
  const losses = () => queryAudit(log.store, { type: 'webhook.lost', limit: 99 });
  await log.session(async (audit) => {
    const webhooks = new Webhooks({ audit, poster: new Poster(() => []), log: log.warn, publicUrl: () => '' });
    webhooks.configure([hook(silent), hook(elsewhere)]);
    for (const type of ['approval.request', 'alert', 'approval.deny']) await audit.record(event('', { type }));
    await until(() => elsewhere.received.length === 2, 'the other receiver');
    expect(elsewhere.received.map(({ body }) => JSON.parse(body).type)).toEqual(['approval.request', 'approval.deny']);
    webhooks.configure([hook(silent)]);
    await Promise.all(Array.from({ length: 1000 }, () => audit.record(event('', { type: 'approval.request' }))));
    await until(async () => (await losses()).length === 2, 'the overflow');
    await webhooks.close(0);
  });
  expect((await losses()).reduce((sum, { details }) => sum + (details.repeats ?? 1), 0)).toBe(1002);
});
