import { resolve } from 'node:path';
import { rolldown } from 'rolldown';
import { afterAll, expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { startProvider } from './support/providers.ts';
import { until } from './support/server.ts';

const provider = await startProvider();
afterAll(provider.close);

const server = useServer({
  config: `
pools: []
providers:
  paid: { api: openai, url: "${provider.openaiUrl}" }
  unpriced: { api: openai, url: "${provider.openaiUrl}" }
  anthropic: { url: "${provider.anthropicUrl}", key: { env: MADE_UP_KEY } }
prices:
  paid/*: { input: 10, output: 100, cacheRead: 1 }
policies:
  capped: { models: { allow: [paid/*, unpriced/*, anthropic/*], budget: { usd: 1 } } }
  uncapped: { models: { allow: [paid/*] } }
`,
  env: { MADE_UP_KEY: 'made-up-key' },
});

const input = resolve(import.meta.dirname, '../node_modules/openai/index.mjs');
const bundle = await rolldown({ input, platform: 'node', logLevel: 'silent' });
const CLIENT = (await bundle.generate({ codeSplitting: false })).output[0].code;

/** Runs the body of an async function inside, where `ask` gives "ok" or the real client's error. */
async function inside(sandbox, body) {
  await sandbox.files.write('/tmp/openai.mjs', CLIENT);
  const SCRIPT = `
    import OpenAI from '/tmp/openai.mjs';
    let sent = 0;
    const client = new OpenAI({ fetch: (...request) => (sent++, fetch(...request)) });
    const messages = [{ role: 'user', content: 'Go' }];
    const ask = (more) => client.chat.completions.stream({ model: 'paid/m', messages, max_tokens: 100, ...more })
      .finalChatCompletion().then(() => 'ok', (error) => error.message);
    const many = (count) => Promise.all(Array.from({ length: count }, () => ask()));
    console.log(JSON.stringify(await (async () => { ${body} })()));`;
  return JSON.parse(await output(sandbox, 'node --input-type=module -e "$SCRIPT"', { envs: { SCRIPT } }));
}

const usageOf = async (query) => (await server.api('GET', `/stockade/v1/usage?by=project&${query}`)).body[0];

/** In millionths of a dollar, as the provider would bill each request that reached it. */
const BILL = 50 * 10 + 100 * 100;

test.each([
  ['a session', 'capped', 1],
  ['a project', 'uncapped', 2],
])(
  '200 calls at once, across kill -9, never pass the budget of %s, and none is forgotten',
  async (_, policy, count) => {
    await server.api('PUT', `/stockade/v1/projects/${policy}`, { body: { budgetUsd: policy === 'capped' ? null : 1 } });
    const made = await server.api('POST', '/stockade/v1/keys', { body: { project: policy, policies: [policy] } });
    const create = () => sandboxOn(server, { policy, apiKey: made.body.key });
    const sandboxes = await Promise.all(Array.from({ length: count }, create));
    const flood = () => Promise.all(sandboxes.map((sandbox) => inside(sandbox, `return many(${200 / count})`)));
    const turn = { text: 'Hi', usage: { input: 50, output: 100 } };
    provider.requests.length = 0;
    provider.script = () => (provider.requests.length <= 20 ? turn : { ...turn, pause: () => new Promise(() => {}) });
    const cut = flood().catch(() => {});
    await until(() => provider.requests.length >= 50, 'calls to be in flight');
    await server.signal('SIGKILL');
    await cut;
    const seenBefore = provider.requests.length;
    provider.script = () => turn;
    await server.start();
    for (const { commands } of sandboxes) for (const { pid } of await commands.list()) await commands.kill(pid);
    expect((await usageOf(`project=${policy}`)).calls).toBeGreaterThanOrEqual(seenBefore);

    const answers = (await flood()).flat();
    expect(answers.filter((answer) => answer !== 'ok' && !/^402 .*has \$0\.0[01]\d* left/.test(answer))).toEqual([]);
    expect(answers.filter((answer) => answer !== 'ok').length).toBeGreaterThan(100);
    const billedUsd = (provider.requests.length * BILL) / 1e6;
    const { usd, estimatedCalls } = await usageOf(`project=${policy}`);
    expect(billedUsd).toBeLessThanOrEqual(usd);
    expect(usd).toBeLessThanOrEqual(1);
    expect(usd).toBeGreaterThan(0.98);
    expect(estimatedCalls).toBeGreaterThanOrEqual(seenBefore - 20);
  },
);

test('200 calls that fit only one after another all succeed, with no retry', async () => {
  const sandbox = await sandboxOn(server, { policy: 'capped' });
  provider.script = () => ({ text: 'Hi', pause: 20 });
  expect(await inside(sandbox, 'return [[...new Set(await many(200))], sent]')).toEqual([['ok'], 200]);
  expect(await usageOf(`session=${sandbox.sandboxId}`)).toMatchObject({ usd: 0.12, calls: 200, estimatedCalls: 0 });
});

test("cached tokens are charged at the operator's price or the catalogue's, and an agent reads what is left", async () => {
  const sandbox = await sandboxOn(server, { policy: 'capped' });
  const curl = (path, more = '') =>
    output(sandbox, `curl -s -H "X-API-Key: $SESSION_TOKEN" $CONTROL_PLANE_URL${path} ${more}`);
  provider.script = () => ({ text: 'Hi', usage: { input: 10, output: 5, cached: 100, cacheWrite: 20 } });
  await inside(sandbox, 'return ask()');
  const request = { model: 'claude-sonnet-4-5', max_tokens: 9, messages: [{ role: 'user', content: 'Go' }] };
  await curl('/anthropic/v1/messages', `-H 'anthropic-version: 2023-06-01' --json '${JSON.stringify(request)}'`);
  const { stdout } = await server.cli(['usage', '--session', sandbox.sandboxId, '--by', 'model', '--json']);
  expect(JSON.parse(stdout).filter(({ model }) => model)).toMatchObject([
    {
      model: 'anthropic/claude-sonnet-4-5',
      usd: 0.00021,
      inputTokens: 130,
      cacheReadTokens: 100,
      cacheWriteTokens: 20,
    },
    { model: 'paid/m', usd: 0.0007, inputTokens: 110, cacheReadTokens: 100 },
  ]);
  expect(JSON.parse(await curl('/budget'))).toEqual({
    spent: { usd: 0.00091, tokens: 250 },
    remaining: { usd: 0.99909, tokens: null },
    budgets: [{ setBy: 'policy', period: 'total', unit: 'usd', limit: 1, remaining: 0.99909, reserved: 0 }],
  });
});

test('a stream that is cut or has no usage is charged its reservation, and a refused call nothing', async () => {
  const sandbox = await sandboxOn(server, { policy: 'capped' });
  provider.say({ text: 'Hi', cut: 'reset' }, { text: 'Hi', usage: null }, { status: 400 });
  await inside(sandbox, 'return [await ask(), await ask(), await ask()]');
  const charged = await usageOf(`session=${sandbox.sandboxId}`);
  expect(charged).toMatchObject({ calls: 2, estimatedCalls: 2, outputTokens: 200 });
  expect(charged.usd).toBeGreaterThan(0.02);
});

test('a refusal reaches no provider, is not retried, and is in the audit log', async () => {
  const sandbox = await sandboxOn(server, { policy: 'capped' });
  provider.requests.length = 0;
  const asks =
    "await ask({ model: 'unpriced/m' }), await ask({ messages: [{ role: 'user', content: 'x'.repeat(1e5) }] })";
  expect(await inside(sandbox, `return [${asks}, sent]`)).toEqual([
    expect.stringContaining('"unpriced/m": { input: <dollars>, output: <dollars> }'),
    expect.stringContaining('budget of $1.00, set by the policy "capped", has $1.00 left'),
    2,
  ]);
  expect(provider.requests).toEqual([]);
  expect(await auditOf(server, `sandbox=${sandbox.sandboxId}&type=budget.deny`)).toHaveLength(2);
});
