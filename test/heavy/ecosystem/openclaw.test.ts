import { once } from 'node:events';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { afterAll, describe, expect, test } from 'vitest';
import WebSocket from 'ws';
import { App } from '../../support/deployments.ts';
import { auditOf, useServer } from '../../support/fixtures.ts';
import { CACHE, useCachedRegistry } from '../../support/openclaw.ts';
import { startProvider } from '../../support/providers.ts';
import { run } from '../../support/server.ts';

const KEY = 'sk-made-up-for-openclaw';

/** A model that makes the calls of its `plan` one by one, and then says all that they gave. */
async function useModel() {
  const results = [];
  const model = await startProvider({
    script({ body: { messages, tools } }) {
      if (!tools) return { text: 'A title' };
      const last = (wanted) => messages.findLast(({ role }) => role === wanted);
      if (last('assistant')?.tool_calls) results.push(last('tool').content);
      const call = model.plan.shift();
      return call ? { toolCalls: [call] } : { text: `Done: ${results.splice(0).join('|')}` };
    },
  });
  afterAll(model.close);
  return Object.assign(model, { plan: [] });
}

const provider = await useModel();
const hostModel = await useModel();
const exec = (command) => ({ name: 'exec', input: { command } });

const registry = await useCachedRegistry();
const server = useServer({
  env: { LOCAL_KEY: KEY },
  config: `pools: []
registries: { npm: { url: "http://${registry.via}/" } }
providers: { local: { api: openai, url: "${provider.openaiUrl}", key: { env: LOCAL_KEY } } }
policies:
  tools: {}
  openclaw:
    deploy: allow
    volumes: [{ allow: openclaw, access: writable }]
    models: { allow: ["local/*"] }`,
});

// The two run side by side, since each spends much of its time on one processor.
describe.concurrent('OpenClaw in a deployment', { timeout: 600_000 }, () => {
  const app = new App(server, 'openclaw');
  const deploy = (...args) => server.cli(['openclaw', 'deploy', '--node-image', 'conda-node', ...args]);
  const chat = (content, headers = { 'E2B-Traffic-Access-Token': app.token }) =>
    server.api('POST', '/v1/chat/completions', {
      key: null,
      headers: { 'Stockade-Deployment': 'openclaw--default', ...headers },
      body: { model: 'openclaw', user: 'ada', messages: [{ role: 'user', content }] },
    });
  const lastTurn = () => provider.requests.findLast(({ body }) => body.tools);
  async function say(content, ...calls) {
    provider.plan = calls;
    const { status, body } = await chat(content);
    expect(status, JSON.stringify(body)).toBe(200);
    return body.choices[0].message.content;
  }

  test.sequential.each([
    [['--model', 'small'], 'PROVIDER/NAME'],
    [['--model', 'local/small', '--policy', 'absent'], 'models: { allow: ["local/*"] }'],
    [['--model', 'local/small', '--policy', 'tools'], 'offers no provider "local"'],
    [['--model', 'local/small', '--release', '1; true'], '--release takes a version'],
  ])('%j is refused before anything is built', async (args, message) => {
    const { status, stderr } = await deploy(...args);
    expect(stderr).toContain(message);
    expect([status === 0, registry.received.length]).toEqual([false, 0]);
  });

  test.sequential('one command builds and starts it, and it answers a message only with the token', async () => {
    const input = 'FROM scratch\nCOPY bin /usr/local/bin\nCOPY lib /usr/local/lib';
    const node = await server.cli(['build', `${CACHE}/node`, '-f', '-', '-t', 'conda-node'], { input });
    expect(node.status, node.stderr).toBe(0);
    const { status, stderr } = await deploy('--model', 'local/small');
    expect(status, stderr).toBe(0);
    app.token = await app.api.token('openclaw');
    expect((await chat('Hello', {})).status).toBe(403);
    expect(await app.ask('/')).toContain('<title>OpenClaw');
    expect(await say('My cat is called Mog')).toContain('Done:');
    const { headers, body } = lastTurn();
    expect([headers.authorization, body.model]).toEqual([`Bearer ${KEY}`, 'small']);
  });

  test.sequential("its UI's WebSocket reaches the gateway", async () => {
    const headers = { 'Stockade-Deployment': 'openclaw--default', 'E2B-Traffic-Access-Token': app.token };
    const socket = new WebSocket(server.url, { headers });
    expect(JSON.parse((await once(socket, 'message'))[0]).event).toBe('connect.challenge');
    socket.terminate();
  });

  test.sequential('its tools run inside, where there is no key', async () => {
    const count = (pattern) => `$(grep -rlas '${pattern}' /proc/[0-9]*/environ "$OPENCLAW_HOME" | head -1 | wc -l)`;
    const command = `echo kept-$((6*7)) >note; node -v; echo key=${count(`${KEY.slice(0, -1)}[w]`)} token=${count('=[s]tk_')}`;
    expect(await say('Look around', exec(command))).toMatch(/v24\.\d+\.\d+\s+key=0 token=1/);
  });

  test.sequential('a restart keeps its files and its conversation', async () => {
    const { status, stderr } = await server.cli(['deployments', 'restart', 'openclaw']);
    expect(status, stderr).toBe(0);
    expect(await say('Read the note', exec('cat note'))).toContain('kept-42');
    expect(lastTurn().text).toContain('My cat is called Mog');
    expect((await auditOf(server)).filter(({ type }) => type === 'model.deny')).toEqual([]);
  });
});

describe.concurrent('OpenClaw on the host, with the plugin', { timeout: 600_000 }, () => {
  const state = `${server.home}/.openclaw`;
  const openclaw = (...args) =>
    run(`${CACHE}/host/bin/openclaw`, args, {
      env: { HOME: server.home, PATH: `${CACHE}/node/bin:${process.env.PATH}` },
    });
  const sandboxes = async () =>
    (await server.api('GET', '/stockade/v1/sandboxes')).body.filter(({ metadata }) => metadata['openclaw.runtime']);
  function configure(policy) {
    const local = {
      api: 'openai-completions',
      baseUrl: hostModel.openaiUrl,
      apiKey: 'none',
      models: [{ id: 'small', name: 'small' }],
    };
    const sandbox = { mode: 'all', backend: 'stockade', workspaceAccess: 'rw' };
    const config = {
      plugins: { entries: { stockade: { enabled: true, config: { policy, dataDir: server.dataDir } } } },
      agents: { defaults: { model: 'local/small', sandbox } },
      models: { mode: 'replace', catalogRefresh: { enabled: false }, providers: { local } },
      logging: { file: `${state}/log` },
      update: { checkOnStart: false },
    };
    writeFileSync(`${state}/openclaw.json`, JSON.stringify(config));
  }
  const turn = () => openclaw('agent', '--local', '--agent', 'main', '--message', 'Go on');

  test.sequential('its commands and file tools run in a sandbox, under the policy of its config', async () => {
    mkdirSync(`${state}/workspace`, { recursive: true, mode: 0o700 });
    writeFileSync(`${state}/workspace/seed`, 'seeded\n');
    expect((await server.cli(['openclaw', 'plugin'])).stdout).toBe(`${state}/extensions/stockade\n`);
    configure('tools');
    hostModel.plan = [
      { name: 'write', input: { path: 'made', content: 'written\n' } },
      exec('cat seed made; ls -d /.stockade'),
    ];
    const { status, stdout, stderr } = await turn();
    expect(status, stderr).toBe(0);
    expect(stdout).toContain('seeded\nwritten\n/.stockade');
    expect(await sandboxes()).toMatchObject([{ policy: 'tools' }]);
    expect(existsSync(`${state}/workspace/made`)).toBe(false);
  });

  test.sequential('a sandbox is woken and used again, but not under another policy', async () => {
    const ask = (verb, ...args) => server.cli(['openclaw', 'backend', verb, '--', 'spare', ...args]);
    const open = (policy) => ask('open', `${policy} on base`, policy, 'base', '600');
    const id = (await open('tools')).stdout.trim();
    expect((await server.cli(['pause', id])).status).toBe(0);
    expect((await open('tools')).stdout.trim()).toBe(id);
    expect((await server.cli(['exec', id, 'echo', 'awake'])).stdout).toBe('awake\n');
    expect((await open('strict')).stderr).toContain('openclaw sandbox recreate');
    await ask('remove');
    expect((await sandboxes()).map((sandbox) => sandbox.id)).not.toContain(id);
  });

  test.sequential('the plugin is not written among other files', async () => {
    expect((await server.cli(['openclaw', 'plugin', server.home])).stderr).toContain('holds other files');
  });
});
