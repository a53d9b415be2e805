import { afterAll, expect, onTestFinished, test } from 'vitest';
import { sandboxOn, useServer } from '../../support/fixtures.ts';
import { clientsIn, STREAMED_CALLS } from '../../support/gateway.ts';
import { startProvider } from '../../support/providers.ts';

const input = { text: 'é'.repeat(5000) };
const mock = await startProvider({
  script: () => ({ text: 'Wait', pause: 35_000, toolCalls: [{ name: 'write', input }] }),
});
afterAll(mock.close);
const server = useServer({
  config: JSON.stringify({
    pools: [],
    providers: { local: { api: 'openai', url: mock.openaiUrl }, anthropic: { url: mock.anthropicUrl } },
    policies: { default: { models: { allow: ['local/*', 'anthropic/*'] } } },
  }),
});

test('a stream that pauses 35 s before a 10 KB tool call arrives whole', async () => {
  const clients = await clientsIn(server, await sandboxOn(server));
  onTestFinished(clients.close);
  const calls = await Promise.all(Object.values(STREAMED_CALLS).map((stream) => stream(clients, 'small')));
  expect([calls, clients.sent]).toEqual([[input, input, input], 3]);
}, 120_000);
