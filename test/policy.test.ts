import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { sandboxOn, useServer } from './support/fixtures.ts';
import { run, STOCKADE } from './support/server.ts';
import { useUpstream } from './support/upstream.ts';

const site = await useUpstream();
const server = useServer({
  config: `
pools: []
policies:
  coder:
    network:
      - { allow: api.test, methods: [GET], paths: ["/repos/**"], via: "${site.via}" }
      - { ask: api.test, methods: [POST], via: "${site.via}" }
      - { allow: "db.test:5432" }
      - { deny: old.test }`,
});

const policy = (...args) => server.cli(['policy', ...args]);
/** With no server to find. */
const alone = (...args) => run(STOCKADE, ['policy', ...args], { env: { HOME: `${server.home}/nobody` } });
const newKey = async (body) => (await server.api('POST', '/stockade/v1/keys', { body })).body.key;

function file(text) {
  const path = `${server.home}/other.yaml`;
  writeFileSync(path, text);
  return path;
}

test('policy check lists the policies of a good file, and names the line of a bad one', async () => {
  const good = await alone('check', server.configPath, '--json');
  expect(JSON.parse(good.stdout).map(({ id, rules }) => [id, rules])).toEqual([
    ['default', 0],
    ['strict', 0],
    ['open', 1],
    ['build', 3],
    ['agent', 3],
    ['coder', 4],
  ]);
  const bad = await alone(
    'check',
    file('policies:\r\n  a:\r\n    network:\r\n      - allow: a.test\r\n      - allow: "*.github.io"\r\n'),
  );
  expect(bad.stderr).toContain('other.yaml:5: policies.a.network.1.allow: anybody can get a name under github.io');
  expect(bad.status).not.toBe(0);
  expect((await alone('check')).stderr).toContain('Cannot read the config');
});

test("the manual's example is a valid policy", async () => {
  const [, example] = /```yaml\n(.*?)```/s.exec(readFileSync(`${import.meta.dirname}/../docs/network.md`, 'utf8'));
  expect(await alone('check', file(example))).toMatchObject({ status: 0 });
});

test.each([
  ['https://api.test/repos/a?token=x', 0, 'allow: GET https://api.test/repos/a is allowed'],
  ['post api.test/x', 1, 'ask: POST https://api.test/x needs approval'],
  ['PUT http://api.test/x', 1, 'add:  - { allow: api.test, methods: [PUT], paths: ["/x"] }'],
  ['https://api.test/repos/../admin', 1, '.. segment'],
  ['wss://api.test/repos/a', 1, 'deny: WEBSOCKET'],
  ['DB.test:5432', 0, 'rule: network[2]'],
  ['db.test', 1, 'other ports, such as 5432'],
])('policy explain %s gives the same answer with a server and without', async (question, status, words) => {
  const args = ['explain', '--policy', 'coder', ...question.split(' ')];
  const asked = await policy(...args);
  expect(asked).toMatchObject({ status, stdout: expect.stringContaining(words) });
  expect(await alone(...args, '--config', server.configPath)).toEqual(asked);
});

test('policy explain refuses what is no URL, without repeating it', async () => {
  const { status, stderr } = await policy('explain', 'postgres://me:hidden@db.test');
  expect([status === 0, stderr.includes('hidden'), stderr]).toEqual([
    false,
    false,
    expect.stringContaining('neither a URL'),
  ]);
});

test("policy explain takes in a running sandbox's own lists", async () => {
  const { sandboxId } = await sandboxOn(server, { network: { allowOut: ['a.test'], denyOut: ['0.0.0.0/0'] } });
  const explain = async (host) => JSON.parse((await policy('explain', '--sandbox', sandboxId, '--json', host)).stdout);
  expect(await explain('a.test')).toMatchObject({ verdict: 'allow', rule: 'allowOut' });
  expect(await explain('b.test')).toMatchObject({ verdict: 'deny', rule: 'denyOut' });
});

test("a key learns nothing of a policy that it may not use, or of another project's traffic", async () => {
  const { sandboxId: sandbox } = await sandboxOn(server);
  const [runner, stranger] = [await newKey({}), await newKey({ role: 'admin', project: 'other' })];
  const explain = async (key, body) =>
    (await server.api('POST', '/stockade/v1/policy/explain', { key, body: { target: 'a.test', ...body } })).status;
  const suggest = async (key, query) =>
    (await server.api('GET', `/stockade/v1/policy/suggestion?${query}`, { key })).status;
  expect([await explain(runner, { policy: 'strict' }), await suggest(runner, `sandbox=${sandbox}`)]).toEqual([
    200, 200,
  ]);
  expect([await explain(runner, { policy: 'coder' }), await suggest(runner, '')]).toEqual([403, 403]);
  expect([await explain(stranger, { sandbox }), await suggest(stranger, `sandbox=${sandbox}`)]).toEqual([404, 404]);
  expect(await suggest(stranger, 'project=default')).toBe(403);
});

test('policy suggest drafts rules that load, from what was reached and what was denied', async () => {
  const sandbox = await sandboxOn(server, { policy: 'coder' });
  const tries = ['api.test/repos/a?token=x', 'api.test/repos/b', '-X PUT api.test/x', 'new.test', 'old.test'];
  await sandbox.commands.run(`${tries.map((args) => `curl -s ${args}`).join('; ')}; true`);
  await sandbox.kill();
  const { stdout } = await policy('suggest', '--sandbox', sandbox.sandboxId);
  const [, reached, denied, leftOut] = stdout.split(/# Reached|# Denied/);
  expect(reached).toContain('- { allow: "api.test:80", methods: [GET], paths: ["/repos/a", "/repos/b"] }  # 2 times');
  expect(denied).toContain('- { allow: "api.test:80", methods: [PUT], paths: ["/x"] }');
  expect(denied).toContain('- { allow: new.test }');
  expect(leftOut).toContain('#   old.test');
  expect((await policy('suggest', '--project', 'default', '--since', '1h')).stdout).toBe(stdout);

  const explain = (url) => alone('explain', '--config', file(stdout), '--policy', 'suggested', url);
  expect((await explain('http://api.test/repos/b')).status).toBe(0);
  expect((await explain('http://api.test/repos/c')).status).toBe(1);
});
