import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { afterAll, expect, test } from 'vitest';
import { output, useServer } from './support/fixtures.ts';
import { newMarker } from './support/markers.ts';
import { startCollector } from './support/otlp.ts';
import { startProvider } from './support/providers.ts';
import { attempt, until } from './support/server.ts';
import { curlTool, useMcpServer } from './support/tools.ts';
import { useUpstream } from './support/upstream.ts';

const [TRACE_KEY, SCRAPE_TOKEN, PRIVATE] = [newMarker(), newMarker(), newMarker()];

const collector = await startCollector();
const provider = await startProvider({ script: () => ({ text: PRIVATE }) });
afterAll(provider.close);
afterAll(collector.close);
const tickets = await useMcpServer({});
const forge = await useUpstream({ answer: (response) => response.end('ok') });

const config = (telemetry) =>
  JSON.stringify({
    pools: [{ size: 1 }],
    telemetry: {
      metrics: { token: SCRAPE_TOKEN },
      traces: { url: collector.url, headers: { 'X-Api-Key': { env: 'TRACE_KEY' }, 'Langsmith-Project': 'agents' } },
      ...telemetry,
    },
    providers: { local: { api: 'openai', url: provider.openaiUrl } },
    tools: { tickets: { mcp: tickets.url } },
    policies: {
      default: {
        network: [{ allow: 'forge.test', via: `127.0.0.1:${forge.port}` }],
        models: { allow: ['local/small'] },
        tools: { allow: ['tickets.echo'] },
      },
    },
  });
const server = useServer({ env: { TRACE_KEY }, config: config() });

function newParent(flags = '01') {
  const [trace, id] = [16, 8].map((bytes) => randomBytes(bytes).toString('hex'));
  return { trace, id, traceparent: `00-${trace}-${id}-${flags}` };
}

const spansOf = ({ sandboxId }) =>
  collector.spans.filter(({ attributes }) => attributes['stockade.sandbox.id'] === sandboxId);

async function ended(sandbox) {
  await sandbox.kill();
  await until(() => spansOf(sandbox).some(({ attributes }) => attributes['stockade.end_reason']), 'its span');
  return spansOf(sandbox);
}

async function reload(telemetry) {
  writeFileSync(server.configPath, config(telemetry));
  const env = { TRACE_KEY, STOCKADE_API_URL: '' };
  return server.cli(['reload', '--data-dir', server.dataDir], { env });
}

const scrape = (key) => fetch(`${server.url}/metrics`, { headers: key ? { Authorization: `Bearer ${key}` } : {} });
const chat = (model) =>
  `curl -s -H "Authorization: Bearer $SESSION_TOKEN" $CONTROL_PLANE_URL/openai/v1/chat/completions --json '{"model":"${model}","messages":[{"role":"user","content":"'$SAID'"}]}'`;

test("a sandbox, its commands, and its gate, model and tool calls join the caller's trace, with no content", async () => {
  const caller = newParent();
  const sandbox = await server.create({ apiHeaders: { traceparent: caller.traceparent }, envs: { SAID: PRIVATE } });
  await attempt(sandbox, 'sleep 0.1; exit 3');
  await attempt(sandbox, 'curl -s "http://forge.test/a?$SAID"; curl -s http://elsewhere.test');
  expect(await output(sandbox, `${chat('local/small')}; ${chat('local/large')}`)).toContain(PRIVATE);
  await output(sandbox, curlTool('tickets.echo'));
  await sandbox.commands.run('sleep 100', { background: true }).then((command) => command.disconnect());
  await sandbox.setTimeout(60_000);
  const spans = await ended(sandbox);
  const named = (name) => spans.find((span) => span.name === name);

  const own = named('sandbox');
  expect(own).toMatchObject({ parent: caller.id, failed: false, events: ['sandbox.deadline'] });
  expect(own.attributes).toMatchObject({ 'stockade.policy': 'default', 'stockade.tier': 'container' });
  for (const span of spans)
    expect(span).toMatchObject({ trace: caller.trace, parent: span === own ? caller.id : own.id });

  const command = (line) => spans.find(({ attributes }) => attributes['process.command_line'] === line);
  const failed = command('sleep 0.1; exit 3');
  expect(failed).toMatchObject({ failed: true, attributes: { 'process.exit.code': 3 } });
  expect(failed.endMs - failed.startMs).toBeGreaterThanOrEqual(99);
  expect(command('sleep 100').attributes).toMatchObject({ 'stockade.end_unseen': true });
  expect(named('gate allow')).toMatchObject({ failed: false, attributes: { 'server.address': 'forge.test' } });
  expect(named('gate deny')).toMatchObject({ failed: true, attributes: { 'server.address': 'elsewhere.test' } });
  expect(named('chat small').attributes).toMatchObject({
    'gen_ai.operation.name': 'chat',
    'gen_ai.provider.name': 'local',
    'gen_ai.request.model': 'small',
    'gen_ai.usage.input_tokens': expect.any(Number),
    'gen_ai.usage.output_tokens': expect.any(Number),
  });
  expect(named('model deny')).toMatchObject({ failed: true, attributes: { 'error.type': 'denied' } });
  expect(named('execute_tool tickets.echo')).toMatchObject({
    failed: false,
    attributes: { 'gen_ai.tool.name': 'tickets.echo' },
  });
  expect(named('execute_tool tickets.echo').attributes).not.toHaveProperty(['stockade.end_unseen']);

  expect(collector.requests[0]).toMatchObject({
    url: '/v1/traces',
    headers: { 'x-api-key': TRACE_KEY, 'langsmith-project': 'agents', 'content-type': 'application/x-protobuf' },
  });
  for (const { body } of collector.requests) expect(body.includes(PRIVATE)).toBe(false);
  const { body: log } = await server.api('GET', '/stockade/v1/audit?type=server.start');
  expect(JSON.stringify(log)).toContain('telemetry');
  for (const secret of [TRACE_KEY, SCRAPE_TOKEN]) expect(JSON.stringify(log)).not.toContain(secret);
});

test("a command goes where its own request says, and a guest's word moves nothing", async () => {
  const [step, forged] = [newParent(), newParent('00')];
  const sandbox = await server.create({ apiHeaders: { traceparent: 'nonsense' } });
  const { traceparent } = step;
  const request = Buffer.from(JSON.stringify({ process: { cmd: 'true' } }));
  const reply = await fetch(`${server.url}/process.Process/Start`, {
    method: 'POST',
    headers: {
      'Content-Type': 'application/connect+json',
      'E2b-Sandbox-Id': sandbox.sandboxId,
      'X-API-Key': server.key,
      traceparent,
    },
    body: Buffer.concat([Buffer.from([0, 0, 0, 0, request.length]), request]),
  });
  await reply.arrayBuffer();
  await output(sandbox, `${chat('local/small')} -H 'traceparent: ${forged.traceparent}'`);
  const spans = await ended(sandbox);
  const own = spans.find(({ name }) => name === 'sandbox');
  expect(own.parent).toBeUndefined();
  expect(spans.find(({ trace }) => trace === step.trace)).toMatchObject({
    name: 'command',
    parent: step.id,
    links: [own.id],
  });
  expect(spans.find(({ name }) => name === 'chat small')).toMatchObject({ trace: own.trace, parent: own.id });
});

test('metrics need an operator or the token, which opens nothing else', async () => {
  const sandbox = await server.create();
  const { body: runner } = await server.api('POST', '/stockade/v1/keys', { body: { role: 'runner' } });
  expect(await Promise.all([undefined, 'guess', runner.key].map(async (key) => (await scrape(key)).status))).toEqual([
    401, 401, 403,
  ]);
  expect((await server.api('GET', '/v2/sandboxes', { key: SCRAPE_TOKEN })).status).toBe(401);
  expect((await scrape(server.key)).status).toBe(200);
  const text = await (await scrape(SCRAPE_TOKEN)).text();
  expect(text.split('\n')).toEqual(
    expect.arrayContaining([
      'stockade_sandboxes{project="default",tier="container",state="running"} 1',
      'stockade_sandbox_ends_total{reason="killed"} 2',
      'stockade_request_seconds_count{kind="create",status="2xx"} 3',
      'stockade_model_call_seconds_count{provider="local",outcome="complete"} 2',
      'stockade_tool_call_seconds_count{tool="tickets.echo",outcome="complete"} 1',
      'stockade_pool_size{template="base",policy="default"} 1',
    ]),
  );
  expect(text).toMatch(/^stockade_gate_decisions_total\{policy="default",verdict="deny"\} [1-9]/m);
  await sandbox.kill();
});

test("a sandbox stays in its caller's trace across a restart, and one that was not sampled is in none", async () => {
  const caller = newParent();
  const sandbox = await server.create({ apiHeaders: { traceparent: caller.traceparent } });
  const unsampled = await server.create({ apiHeaders: { traceparent: newParent('00').traceparent } });
  await server.signal('SIGTERM');
  expect(spansOf(sandbox)).toMatchObject([{ name: 'sandbox', attributes: { 'stockade.end_unseen': true } }]);
  await server.start();
  for (const each of [unsampled, sandbox]) await output(each, 'true');
  await unsampled.kill();
  expect((await ended(sandbox)).map(({ name, trace }) => [name, trace]).sort()).toEqual(
    ['command', 'sandbox', 'sandbox'].map((name) => [name, caller.trace]),
  );
  expect(spansOf(unsampled)).toEqual([]);
});

test('a receiver that refuses is reported in a JSON log, delays nothing, and is sent the spans again', async () => {
  expect(await reload({ logs: 'JSON' })).toMatchObject({ status: 0 });
  const from = server.log.length;
  collector.status = 503;
  const sandbox = await server.create();
  await sandbox.kill();
  await until(() => server.log.slice(from).includes('\n'), 'the report');
  collector.status = 200;
  expect(JSON.parse(server.log.slice(from))).toMatchObject({ level: 'error', error: 'it answered 503' });
  await until(() => spansOf(sandbox).length > 0, 'the second try');
});

test.each([
  [{ traces: { url: 'http://collector.example.com' } }, 'plainHttp'],
  [{ traces: { url: 'https://c.example.com', headers: { Host: 'a' } } }, 'routes or frames'],
  [{ traces: { url: 'https://c.example.com', headers: { A: { env: 'UNSET' } } } }, 'not set'],
  [{ traces: { url: 'https://c.example.com', headers: { A: 'b\r\nc: d' } } }, 'on one line'],
  [{ traces: { url: 'https://c.example.com', sample: 10 } }, 'from 0 to 1'],
  [{ metrics: { token: 'short' } }, 'at least 16'],
])('%j is refused', async (telemetry, message) => {
  expect((await reload(telemetry)).stderr).toContain(message);
});
