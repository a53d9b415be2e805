import { writeFileSync } from 'node:fs';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { auditOf, sandboxOn, useServer } from './support/fixtures.ts';
import { clientsIn } from './support/gateway.ts';
import { download, upload } from './support/objects.ts';
import { startProvider } from './support/providers.ts';
import { filesHolding, keyOf, newValue } from './support/secrets.ts';
import { until } from './support/server.ts';

const mock = await startProvider();
afterAll(mock.close);

const models = { allow: ['local/*', 'claude/*'] };
const server = useServer({
  config: JSON.stringify({
    pools: [],
    providers: { local: { api: 'openai', url: mock.openaiUrl }, claude: { api: 'anthropic', url: mock.anthropicUrl } },
    history: { maxSize: '1MiB' },
    policies: {
      talker: { models, storage: { quota: '1MiB' } },
      looker: { models: { ...models, providerTools: ['urls'] } },
      brief: { models, retention: { history: '1s' } },
    },
  }),
});

const LATEST = { 'Stockade-History': 'latest' };
const user = (content) => ({ role: 'user', content });
const lastSent = () => mock.requests.at(-1).body;
const contents = () => lastSent().messages.map(({ content }) => content);

async function newAgent(policy = 'talker') {
  const sandbox = await sandboxOn(server, { policy });
  const clients = await clientsIn(server, sandbox);
  onTestFinished(clients.close);
  const ask = (path, method) => fetch(clients.url + path, { method, headers: { 'X-API-Key': clients.apiKey } });
  return Object.assign(clients, {
    id: sandbox.sandboxId,
    ask,
    read: async (path) => (await ask(`/history/${path}`)).json(),
    chat: (content, headers, more) =>
      clients.openai.chat.completions.create(
        { model: 'local/small', messages: [user(content)], ...more },
        { headers, maxRetries: 0 },
      ),
  });
}

const schema = { type: 'object' };
const mark = { cache_control: { type: 'ephemeral' } };

/** `first` begins a conversation, `answer` gives the result of the tool call in its reply, and `send` is a real client. */
const APIS = {
  chat: {
    first: {
      messages: [{ role: 'system', content: 'Be brief' }, user('Go')],
      tools: [{ type: 'function', function: { name: 'look', parameters: schema } }],
    },
    answer: ({ choices }) => ({
      messages: [{ role: 'tool', tool_call_id: choices[0].message.tool_calls[0].id, content: 'Found' }],
    }),
    send: ({ openai }, body, headers) =>
      openai.chat.completions.stream({ model: 'local/small', ...body }, { headers }).finalChatCompletion(),
    kinds: ['system', 'user', 'assistant', 'tool'],
  },
  responses: {
    first: { instructions: 'Be brief', input: 'Go', tools: [{ type: 'function', name: 'look', parameters: schema }] },
    answer: ({ output }) => ({
      input: [{ type: 'function_call_output', call_id: output.at(-1).call_id, output: 'Found' }],
    }),
    send: ({ openai }, body, headers) =>
      openai.responses.stream({ model: 'local/small', ...body }, { headers }).finalResponse(),
    kinds: ['user', 'assistant', 'function_call', 'function_call_output'],
  },
  messages: {
    first: {
      system: 'Be brief',
      messages: [user([{ type: 'text', text: 'Go', ...mark }])],
      tools: [{ name: 'look', input_schema: schema }],
    },
    answer: ({ content }) => ({
      messages: [user([{ type: 'tool_result', tool_use_id: content.at(-1).id, content: 'Found' }])],
    }),
    send: ({ anthropic }, body, headers) =>
      anthropic.messages.stream({ model: 'claude/small', max_tokens: 99, ...body }, { headers }).finalMessage(),
    kinds: ['user', 'assistant', 'user'],
  },
};

describe.each(Object.entries(APIS))('with %s', (api, { first, answer, send, kinds }) => {
  test('the broker supplies earlier turns, and what an agent reads back can be sent again', async () => {
    const agent = await newAgent();
    mock.say({ text: 'Looking', toolCalls: [{ name: 'look', input: { at: 'this' } }] }, { text: 'Done' });
    await send(agent, answer(await send(agent, first, LATEST)), LATEST);
    const supplied = lastSent();
    const turns = supplied.messages ?? supplied.input;
    expect(turns.map(({ role, type }) => role ?? type)).toEqual(kinds);
    expect(supplied.tools).toEqual(first.tools);
    expect(JSON.stringify(supplied)).toMatch(/^(?=.*Be brief)(?!.*cache_control).*Go.*Looking.*this.*Found/);
    const { request, ...facts } = await agent.read('conversations/main');
    expect(facts).toMatchObject({ id: 2, api, outcome: 'complete', usage: { outputTokens: 5 } });
    await send(agent, request);
    const again = lastSent().messages ?? lastSent().input;
    expect([again.slice(0, -1), JSON.stringify(again.at(-1))]).toEqual([turns, expect.stringContaining('Done')]);
    const shown = await server.cli(['history', 'show', agent.id, '--exchange', '2']);
    expect(shown.stdout).toMatch(
      /system:\n {2}Be brief.*\[calls look\] \{"at":"this"\}.*Found\n\nreply:\n {2}Done\n$/s,
    );
  });
});

test('conversations run apart and branch, skip what failed or was cut, and survive kill -9', async () => {
  const agent = await newAgent();
  const named = (name) => ({ ...LATEST, 'Stockade-Conversation': name });
  await Promise.all(['a', 'b'].map((name) => agent.chat(`${name}1`, named(name))));
  mock.say({ status: 500, message: 'Broken' }, { text: 'Half', cut: 'reset' });
  await expect(agent.chat('failed', named('a'))).rejects.toThrow('Broken');
  await agent
    .post('/openai/v1/chat/completions', { model: 'local/small', messages: [user('cut')], stream: true }, named('a'))
    .catch(() => {});
  const exchanges = await agent.read('exchanges');
  expect(exchanges.map(({ outcome }) => outcome)).toEqual(['complete', 'complete', 'failed', 'cut']);
  expect((await agent.read('exchanges/4')).request.messages.at(-1)).toEqual(user('cut'));
  await agent.chat('a2', named('a'), { messages: [{ role: 'system', content: 'New' }, user('a2')] });
  expect(contents()).toEqual(['New', 'a1', 'Hello', 'a2']);
  await agent.chat('other', {
    'Stockade-History': exchanges.find(({ conversation }) => conversation === 'a').id,
    'Stockade-Conversation': 'c',
  });
  expect(contents()).toEqual(['a1', 'Hello', 'other']);
  expect((await agent.read('conversations')).map(({ conversation }) => conversation)).toEqual(['c', 'a', 'b']);
  const refusals = { 3: 'is not complete', 99: 'no exchange 99', yes: 'must be "latest"' };
  for (const [start, message] of Object.entries(refusals))
    await expect(agent.chat('x', { 'Stockade-History': start })).rejects.toThrow(message);
  await expect(APIS.responses.send(agent, { input: 'x' }, named('a'))).rejects.toThrow('used the chat API');

  await server.signal('SIGKILL');
  await server.start();
  const body = JSON.stringify({ model: 'local/small', messages: [user('b2')] });
  const headers = '-H "X-API-Key: $SESSION_TOKEN" -H "Stockade-History: Latest" -H "Stockade-Conversation: b"';
  await agent.sandbox.commands.run(`curl -sf ${headers} -d '${body}' $OPENAI_BASE_URL/chat/completions`);
  expect(contents()).toEqual(['b1', 'Hello', 'b2']);
  expect(Object.keys(mock.requests.at(-1).headers).filter((name) => name.startsWith('stockade'))).toEqual([]);
});

test("an agent cannot change its history, reach another's, or store without bound", async () => {
  const [own, other] = await Promise.all([newAgent(), newAgent()]);
  await other.chat('Private');
  const attempts = [
    ['/history/exchanges/1', 'GET', 404],
    [`/history/${other.id}`, 'GET', 404],
    [`/history/exchanges?session=${other.id}`, 'GET', 400],
    ...['DELETE', 'PUT', 'POST'].map((method) => ['/history/conversations/main', method, 403]),
  ];
  for (const [path, method, status] of attempts) expect((await own.ask(path, method)).status, path).toBe(status);
  expect(await auditOf(server, `sandbox=${own.id}&type=broker.deny`)).toHaveLength(attempts.length);
  await own.chat('Mine', LATEST);
  expect(contents()).toEqual(['Mine']);
  await own.chat('x'.repeat(2 ** 20));
  const calls = mock.requests.length;
  await expect(own.chat('More')).rejects.toThrow(/403.*history has reached 1MiB/);
  expect(mock.requests).toHaveLength(calls);
  await other.chat('Still');
});

test('an operator lists, reads, exports and erases history; a runner cannot erase it, nor a stranger read it', async () => {
  const agent = await newAgent();
  const secret = newValue();
  await agent.chat(`${secret}\x1b[2J\nassistant:`);
  await agent.chat('Next', LATEST);
  await agent.sandbox.kill();
  const cli = async (...args) => (await server.cli(['history', ...args])).stdout;
  const [sessions, exchanges, shown, exported] = await Promise.all(
    [
      ['ls', '--json'],
      ['ls', agent.id],
      ['show', agent.id],
      ['export', agent.id],
    ].map((args) => cli(...args)),
  );
  expect(JSON.parse(sessions)).toContainEqual(expect.objectContaining({ id: agent.id, count: 2 }));
  expect(exchanges).toMatch(/\n2 .* main +local\/small +complete\n$/);
  expect(shown).toContain(`user:\n  ${secret}\\u001b[2J\n  assistant:\n\nassistant:\n  Hello`);
  expect(JSON.parse(exported.split('\n')[1])).toMatchObject({
    repeats: { messages: { exchange: 1, items: 1 } },
    request: { messages: [{ content: 'Hello' }, user('Next')] },
  });
  const path = `/stockade/v1/history/${agent.id}`;
  const status = async (method, rest, key) => (await server.api(method, path + rest, { key })).status;
  const [runner, stranger] = [await keyOf(server), await keyOf(server, { project: 'acme', role: 'admin' })];
  expect([await status('GET', '/exchanges', runner), await status('DELETE', '', runner)]).toEqual([200, 403]);
  expect([await status('GET', '/exchanges', stranger), await status('DELETE', '', stranger)]).toEqual([404, 404]);
  expect(await status('GET', '/export?project=default', stranger)).toBe(403);
  const pruning = { body: { targets: ['history'] }, key: runner };
  expect((await server.api('POST', '/stockade/v1/storage/prune', pruning)).status).toBe(403);
  expect(filesHolding(server.stateDir, secret)).toEqual([]);
  expect(await cli('rm', agent.id)).toBe(`${agent.id}\n`);
  expect(await status('GET', '/exchanges')).toBe(404);
  const events = (await auditOf(server, 'type=history')).filter(({ details }) => details.session === agent.id);
  expect(events.map(({ type }) => type)).toEqual([...Array(4).fill('history.read'), 'history.delete']);
});

test('history shows in df, and expires only once its session has no sandbox', async () => {
  const [live, ended] = await Promise.all([newAgent('brief'), newAgent('brief')]);
  for (const agent of [live, ended]) await agent.chat('Go');
  await ended.sandbox.kill();
  const kept = async () => {
    const kinds = (await server.api('GET', '/stockade/v1/storage?items=true')).body;
    return kinds.find(({ id }) => id === 'history').items.map(({ id }) => id);
  };
  expect(await kept()).toContain(ended.id);
  await until(async () => !(await kept()).includes(ended.id), 'the history to expire');
  expect(await kept()).toContain(live.id);
});

test('an agent that is killed goes on in a new sandbox, with its conversation and the inputs that came before it', async () => {
  const say = (content) =>
    `curl -sf -H "X-API-Key: $SESSION_TOKEN" -H 'Stockade-History: latest' $OPENAI_BASE_URL/chat/completions ` +
    `-d '{"model":"local/small","messages":[{"role":"user","content":"'${content}'"}]}'`;
  const url = (method, key) =>
    `"$(curl -s -H "X-API-Key: $SESSION_TOKEN" -d '{"method":"${method}","key":"${key}"}' $CONTROL_PLANE_URL/objects/url | cut -d'"' -f4)"`;
  const command = ['sh', '-c', `${say(`$(curl -sf ${url('GET', 'task')})`)}; kill -9 $$`];
  const resume = ['sh', '-c', `${say('Again')} | curl -sf -T - ${url('PUT', 'result')}`];
  const sessions = (method, path, body) => server.api(method, `/stockade/v1/sessions${path}`, { body });
  const { id } = (await sessions('POST', '', { command, resume, policy: 'talker', start: false })).body;
  await upload(server, id, 'task', 'Count');
  await sessions('POST', `/${id}/start`, {});
  await until(async () => (await sessions('GET', `/${id}`)).body.state === 'ended', 'the session to end');
  expect(contents()).toEqual(['Count', 'Hello', 'Again']);
  expect((await (await download(server, id, 'result')).json()).choices[0].message.content).toBe('Hello');
  const exchanges = (await server.api('GET', `/stockade/v1/history/${id}/exchanges`)).body;
  expect(new Set(exchanges.map(({ sandbox }) => sandbox)).size).toBe(2);
  await sessions('DELETE', `/${id}`);
  for (const path of [`history/${id}/exchanges`, `objects/${id}`])
    expect((await server.api('GET', `/stockade/v1/${path}`)).status, path).toBe(404);
});

test('what is supplied is checked under the policy in force', async () => {
  const agent = await newAgent('looker');
  await agent.chat([{ type: 'image_url', image_url: { url: 'https://pictures.test/a.png' } }]);
  await agent.chat('Again', LATEST);
  writeFileSync(server.configPath, server.config.replace(',"providerTools":["urls"]', ''));
  await server.cli(['reload']);
  await expect(agent.chat('Once more', LATEST)).rejects.toThrow(/403.*urls/);
  await agent.chat('Afresh');
});
