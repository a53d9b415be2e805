import { createHmac, randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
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

const api = await useUpstream();

const server = useServer({
  config: `
pools: []
trust: [${ca.path}]
policies:
  small: { limits: { memory: 128MiB } }
  agent:
    network:
      - { allow: api.test, methods: [GET], via: "${api.via}" }
      - { ask: api.test, methods: [POST], via: "${api.via}" }
alerts:
  denials: { count: 80, within: 10m, freeze: true }
  violation: { freeze: true }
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

/** The freeze may come before the command is known to have started. */
const provoke = (sandbox, command) => void sandbox.commands.run(command).catch(() => {});

const refusalOf = (sandbox) =>
  until(
    () =>
      sandbox.files.list('/').then(
        () => undefined,
        ({ message }) => message,
      ),
    'the freeze',
  );

test('a burst of denials freezes its sandbox and no other, though most are only counted', async () => {
  const [sandbox, neighbour] = [
    await sandboxOn(server, { policy: 'agent' }),
    await sandboxOn(server, { policy: 'agent' }),
  ];
  const deny = (times) => `curl -s -X PUT ${'http://api.test/ '.repeat(times)} >/dev/null`;
  await attempt(neighbour, deny(79));
  await attempt(sandbox, deny(79));
  expect(await auditOf(server, 'type=alert&text=denied')).toEqual([]);
  provoke(sandbox, deny(1));
  expect(await refusalOf(sandbox)).toContain('frozen because it was denied 80 times within 10m');
  expect(await messagesOf(receiver, sandbox, 1)).toMatchObject([
    { data: { details: { kind: 'denials', freeze: true } } },
  ]);
  expect(await output(neighbour, 'curl -s http://api.test/')).toBe('ok');
});

test('a violation of a protocol freezes the sandbox, and again after a thaw', async () => {
  const sandbox = await sandboxOn(server, { policy: 'agent' });
  for (const count of [1, 2]) {
    provoke(sandbox, "curl -s -H 'Host: other.test' http://api.test/");
    expect(await refusalOf(sandbox)).toContain('frozen because it broke a protocol');
    expect((await messagesOf(receiver, sandbox, count)).at(-1).data.details.kind).toBe('violation');
    expect((await server.cli(['thaw', sandbox.sandboxId])).status).toBe(0);
    expect(await output(sandbox, 'echo fine')).toBe('fine\n');
  }
});

test('a webhook tells of a held request, with all that it takes to answer, and then of the answer', async () => {
  const sandbox = await sandboxOn(server, { policy: 'agent' });
  const reply = output(sandbox, 'curl -s -d x http://api.test/deploy');
  const [{ type, data }] = await messagesOf(receiver, sandbox, 1);
  expect([type, data.message]).toEqual(['approval.request', expect.stringContaining('POST http://api.test/deploy')]);
  expect((await server.cli(['approvals', 'approve', data.details.id])).status).toBe(0);
  expect([await reply, (await messagesOf(receiver, sandbox, 2))[1].type]).toEqual(['ok', 'approval.allow']);
  expect(await messagesOf(shaky, sandbox, 0)).toEqual([]);
});

test('a reload changes the alerts and their receivers', async () => {
  const sandbox = await sandboxOn(server, { policy: 'agent' });
  writeFileSync(
    server.configPath,
    server.config.replace(/denials: .*/, 'denials: { count: 1 }').replace(/.*https:.*\n/, ''),
  );
  expect((await server.cli(['reload'])).status).toBe(0);
  await attempt(sandbox, 'curl -s http://no.test/');
  expect((await messagesOf(shaky, sandbox, 2))[0].data.message).toContain('it was denied once');
  expect(await messagesOf(receiver, sandbox, 0)).toEqual([]);
});
