import { createHmac, randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const KEY = randomBytes(32);
const ca = useAuthority();
const receiver = await useUpstream({ tls: ca.issue('127.0.0.1') });
/** Refuses each message the first time. */
const shaky = await useUpstream({
  answer(response, { headers }) {
    const attempts = shaky.received.filter((other) => other.headers['webhook-id'] === headers['webhook-id']);
    response.writeHead(attempts.length > 1 ? 204 : 500).end();
  },
});

const server = useServer({
  config: `
pools: []
trust: [${ca.path}]
policies:
  small: { limits: { memory: 128MiB } }
webhooks:
  - { url: "https://${receiver.via}/hush", secret: whsec_${KEY.toString('base64')} }
  - { url: "http://${shaky.via}/hush", secret: whsec_${KEY.toString('base64')}, events: [alert] }
`,
});

/** What a receiver got about a sandbox, once that is `count` messages. Each must be signed. */
function messagesOf({ received }, { sandboxId }, count) {
  return until(() => {
    const messages = received
      .filter(({ body }) => body.includes(sandboxId))
      .map(({ headers, body }) => {
        const signed = `${headers['webhook-id']}.${headers['webhook-timestamp']}.${body}`;
        expect(headers['webhook-signature']).toBe(`v1,${createHmac('sha256', KEY).update(signed).digest('base64')}`);
        return { id: headers['webhook-id'], ...JSON.parse(body) };
      });
    return messages.length >= count && messages;
  }, 'the webhook');
}

test('a limit raises one signed alert, which is sent again until it is taken, and freezes nothing by default', async () => {
  const sandbox = await sandboxOn(server, { policy: 'small' });
  for (let hog = 0; hog < 2; hog++) await attempt(sandbox, `python -c "x = b'x' * 500_000_000"`);
  const [first, second] = await messagesOf(shaky, sandbox, 2);
  const alerts = await auditOf(server, `type=alert&sandbox=${sandbox.sandboxId}`);
  expect(alerts).toHaveLength(1);
  expect(second).toEqual(first);
  expect(await messagesOf(receiver, sandbox, 1)).toMatchObject([
    {
      type: 'alert',
      timestamp: alerts[0].at,
      data: {
        id: alerts[0].id,
        server: server.url,
        project: 'default',
        message: expect.stringContaining('memory limit of 128MiB'),
        details: { kind: 'limit', freeze: false },
      },
    },
  ]);
  expect(await output(sandbox, 'echo fine')).toBe('fine\n');
  expect(server.log).toContain('webhooks.1 did not take a message: it answered 500');
  expect(server.log + JSON.stringify(await auditOf(server))).not.toContain('hush');
});
