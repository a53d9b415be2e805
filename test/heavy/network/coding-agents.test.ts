import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { afterAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { CLAUDE } from '../../../src/cli/coding/claude.ts';
import { CODEX } from '../../../src/cli/coding/codex.ts';
import { auditOf, useServer } from '../../support/fixtures.ts';
import { startProvider } from '../../support/providers.ts';
import { useRegistry } from '../../support/registries.ts';
import { repositoryOf } from '../../support/repositories.ts';
import { STOCKADE } from '../../support/server.ts';
import { terminalSession } from '../../support/session.ts';
import { useMcpServer } from '../../support/tools.ts';

/** `test/heavy/run` puts them here. */
const PACKAGES = '/var/cache/stockade-test/agents';
const PLATFORM = `linux-${process.arch}`;
const KEY = 'sk-made-up-for-coding-agents';
const KEYS = { ANTHROPIC_API_KEY: KEY, OPENAI_API_KEY: KEY };

function published(name, ...versions) {
  const files = {};
  const manifests = versions.map((version) => {
    const file = `${name.slice(1).replace('/', '-')}-${version}`;
    const path = `/${name}/-/${file}.tgz`;
    files[path] = readFileSync(`${PACKAGES}/${file}.tgz`);
    const manifest = JSON.parse(readFileSync(`${PACKAGES}/${file}.json`, 'utf8'));
    const integrity = `sha512-${createHash('sha512').update(files[path]).digest('base64')}`;
    return (origin) => [version, { ...manifest, dist: { tarball: origin + path, integrity } }];
  });
  files[`/${name.replace('/', '%2f')}`] = (origin) =>
    JSON.stringify({
      name,
      'dist-tags': { latest: versions[0] },
      versions: Object.fromEntries(manifests.map((at) => at(origin))),
    });
  return files;
}

const registry = await useRegistry({
  ...published(CLAUDE.npmPackage, CLAUDE.version),
  ...published(`${CLAUDE.npmPackage}-${PLATFORM}`, CLAUDE.version),
  ...published(CODEX.npmPackage, CODEX.version, `${CODEX.version}-${PLATFORM}`),
});
const tickets = await useMcpServer();
const finish = () => ({ text: 'All done' });
const provider = await startProvider({ script: finish });
afterAll(provider.close);
const server = useServer({
  config: `pools: []
providers: { openai: { url: "${provider.openaiUrl}" }, anthropic: { url: "${provider.anthropicUrl}" } }
tools: { tickets: { mcp: "${tickets.url}" } }
policies: { helped: { models: { allow: ["*/*"] }, tools: { allow: [tickets.search] } } }`,
});
mkdirSync(server.home, { recursive: true, mode: 0o700 });
writeFileSync(`${server.home}/.npmrc`, `registry=http://${registry.via}/`);

beforeEach(() => {
  for (const list of [provider.requests, provider.queue, registry.received, tickets.calls]) list.length = 0;
});

const cli = (cwd, ...args) => server.cli(args, { cwd, env: KEYS });
/** In every process, and all that a session writes to. Root cannot read the environment of the user's processes. */
const search = (pattern) =>
  `for as in env sudo; do $as sh -c 'grep -rlas "${pattern}" /proc/[0-9]*/environ /proc/[0-9]*/cmdline /home /root /etc /tmp /var/tmp /run'; done`;
/** Neither pattern matches itself. The token is there, which shows that the search works. */
const SEARCH = `${search(`${KEY.slice(0, -1)}[s]`)} >found; ${search('SESSION_TOKEN=[s]tk_')} | grep -m1 -o environ >>found`;
/** Codex's model calls tools from JavaScript. */
const script = (input) => ({ name: 'exec', input });

describe.each([
  {
    name: 'claude',
    keyOf: (headers) => headers['x-api-key'],
    shell: (command) => ({ name: 'Bash', input: { command } }),
    goOn: ['claude', '-p', '--continue'],
    ticket: { name: 'mcp__stockade__tickets__search', input: { query: 'tests' } },
  },
  {
    name: 'codex',
    keyOf: (headers) => headers.authorization.replace('Bearer ', ''),
    shell: (cmd) => script(`text(await tools.exec_command(${JSON.stringify({ cmd })}))`),
    goOn: ['codex', 'exec', 'resume', '--last'],
    ticket: script(`text(await tools.mcp__stockade__tickets__search({ query: 'tests' }))`),
  },
])('the real $name', ({ name, keyOf, shell, goOn, ticket }) => {
  const project = () => repositoryOf('echo broken >test.txt; commit one');
  const run = (root, ...options) => cli(root, 'agent', 'run', name, '--repo', '.', ...options, '--', 'fix the tests');

  test('is installed on first use, edits a file without seeing the key, and its work comes back', async () => {
    const { root, sh } = project();
    provider.say({ toolCalls: [shell(`echo fixed >test.txt; git commit -qam Fix; ${SEARCH}`)] });
    const { status, stdout, stderr } = await run(root, '--budget', '5');
    expect([status, stdout], stderr).toEqual([0, 'All done\n']);
    expect(stderr).toContain('RUN npm install');
    expect(provider.requests.map(({ headers }) => keyOf(headers))).toEqual([KEY, KEY]);
    expect(/"web_search|"WebSearch"/.test(provider.requests[0].text)).toBe(false);

    const [{ id, spent }] = (await server.api('GET', '/stockade/v1/sessions')).body;
    expect(spent.usd).toBeGreaterThan(0);
    const denials = (await auditOf(server)).filter(({ type }) => type.endsWith('.deny'));
    expect(denials.map(({ message }) => message)).toEqual([]);

    expect((await cli(root, 'diff')).stdout).toMatch(/ Fix\n.*-broken\n\+fixed\n$/s);
    expect((await cli(root, 'apply')).stdout).toBe(`stockade/${id}\n`);
    expect(sh(`git show stockade/${id}:test.txt stockade/${id}:found; cat test.txt`)).toBe('fixed\nenviron\nbroken');

    provider.say({ toolCalls: [shell('echo more >more.txt')] });
    expect((await cli(root, 'agent', 'resume', id, '--', ...goOn, 'now add a test')).status).toBe(0);
    expect(/fix the tests.*now add a test/.test(provider.requests.at(-1).text)).toBe(true);
    expect((await cli(root, 'diff', '--stat')).stdout).toContain('more.txt');
  });

  test('comes from the cache, calls a granted tool, and continues its conversation after it is killed', async () => {
    provider.say({ toolCalls: [ticket] }, { toolCalls: [shell(`sleep 1; kill -9 $(pgrep -ox ${name})`)] });
    const { status, stderr } = await run(project().root, '--policy', 'helped');
    expect(status, stderr).toBe(0);
    expect(registry.received).toHaveLength(0);
    expect(tickets.calls.map((call) => call.arguments)).toEqual([{ query: 'tests' }]);
    const { text } = provider.requests.at(-1);
    for (const part of ['fix the tests', 'Found 1 ticket about tests', 'You were interrupted'])
      expect(text.includes(part), part).toBe(true);
  });

  test('asks nothing before it takes a prompt on a terminal', async () => {
    // It is short enough to be streamed, and so drawn, in one piece.
    provider.script = () => ({ text: 'Ahoy' });
    onTestFinished(() => void (provider.script = finish));
    const { root } = project();
    const terminal = terminalSession(`cd ${root}; ${STOCKADE} agent run ${name} --repo . -t -- hello`, {
      ...server.env,
      ...KEYS,
    });
    await terminal.shows('Ahoy').catch(() => expect.fail(terminal.text().slice(-3000)));
    await cli(root, 'agent', 'stop', (await server.api('GET', '/stockade/v1/sessions')).body[0].id);
    await terminal.status;
  });
});
