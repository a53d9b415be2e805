import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { useServer } from './support/fixtures.ts';
import { startProvider } from './support/providers.ts';
import { until } from './support/server.ts';
import { useMcpServer } from './support/tools.ts';

const EXAMPLE = resolve(import.meta.dirname, '../examples/agent');

const provider = await startProvider();
afterAll(provider.close);
const tickets = await useMcpServer();

const server = useServer({
  config: `${readFileSync(`${EXAMPLE}/stockade.yaml`, 'utf8').replace('http://127.0.0.1:1234/v1', provider.openaiUrl)}
  with-tools:
    models: { allow: ["local/*"], budget: { tokens: 500000 } }
    storage: { quota: 1MiB }
    tools: { allow: [tickets.search] }
  bare: { models: { allow: ["local/*"] } }
tools: { tickets: { mcp: "${tickets.url}" } }
pools: []
`,
});

const run = (policy, ...flags) =>
  server.cli([
    'agent',
    'run',
    '--policy',
    policy,
    '--copy',
    EXAMPLE,
    ...flags,
    '--',
    'node',
    'agent/agent.mjs',
    'local/small',
    'Do it',
  ]);
const using = (name, input = {}) => ({ toolCalls: [{ name, input }] });
const offered = () => provider.requests.at(-1).body.tools.map((tool) => tool.function.name);

test('the example, killed in mid-task, finishes in a new sandbox', async () => {
  let inputIsThere;
  const input = new Promise((done) => (inputIsThere = done));
  provider.say(
    { ...using('read_object', { key: 'topic.txt' }), pause: () => input },
    using('tickets__search', { query: 'printers' }),
    using('shell', { command: 'echo begun >> notes; sleep 100' }),
    using('shell', { command: 'cat notes' }),
    using('write_object', { key: 'report.txt', text: 'One ticket' }),
    { text: 'The report is written' },
  );
  const started = await run('with-tools', '--detach');
  const id = started.stdout.trim();
  expect(started.status, started.stderr).toBe(0);
  const session = async () => (await server.api('GET', `/stockade/v1/sessions/${id}`)).body;
  await server.cli(['objects', 'put', id, 'topic.txt'], { input: 'printers' });
  inputIsThere();
  const { sandbox } = await session();
  await until(
    async () => (await server.cli(['exec', sandbox, '--', 'test', '-s', 'notes'])).status === 0,
    'the slow call',
  );
  await server.cli(['exec', sandbox, '--', 'pkill', '-KILL', '-f', 'agent.mjs']);

  const { status, stdout } = await server.cli(['agent', 'logs', '--follow', id]);
  expect([status, await session()]).toMatchObject([0, { restarts: 1, ending: { exitCode: 0 } }]);
  expect(stdout).toMatch(/Resuming from the history.*The report is written\s+Used 90 tokens and \$0/s);
  const { messages } = provider.requests.at(-1).body;
  expect(messages.filter(({ role }) => role !== 'assistant').map(({ content }) => content)).toEqual([
    expect.stringContaining('Do the task'),
    'Do it',
    'printers',
    'Found 1 ticket about printers',
    expect.stringContaining('You were restarted'),
    'Exit status: 0\nbegun\n',
    expect.stringContaining('report.txt'),
  ]);
  expect(tickets.calls).toHaveLength(1);
  expect((await server.cli(['objects', 'get', id, 'report.txt'])).stdout).toBe('One ticket');
});

test('it offers the model only what its policy grants, and says why it stopped', async () => {
  provider.say({ text: 'Nothing to do' }, { text: 'Nor here' });
  expect(await run('own-agent')).toMatchObject({ status: 0, stdout: expect.stringContaining('Nothing to do') });
  expect(offered()).toEqual(['shell', 'list_objects', 'read_object', 'write_object']);
  expect((await run('bare')).status).toBe(0);
  expect(offered()).toEqual(['shell']);
  const poor = await run('own-agent', '--tokens', '100');
  expect([poor.status, poor.stdout + poor.stderr]).toEqual([1, expect.stringContaining('has 100 tokens left')]);
});
