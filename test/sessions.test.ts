import { readdirSync, readFileSync } from 'node:fs';
import Database from 'better-sqlite3';
import { Sandbox } from 'e2b';
import { afterAll, describe, expect, test } from 'vitest';
import { statePaths } from '../src/config/data-dir.ts';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { startProvider } from './support/providers.ts';
import { until } from './support/server.ts';
import { clientOf, logOf, newKey, sessionOn, sh, untilPrinted } from './support/sessions.ts';
import { stored } from './support/state.ts';

const provider = await startProvider();
afterAll(provider.close);
const server = useServer({
  config: `
pools: []
sessions: { log: 1MiB, maxRestarts: 5 }
providers: { local: { api: openai, url: "${provider.openaiUrl}" } }
policies:
  modelled: { models: { allow: ["local/*"] }, storage: { quota: 1MiB } }
  brief: { limits: { lifetime: 1s } }
  small: { limits: { memory: 96MiB } }
  fleeting: { retention: { paused: 1s } }
`,
});
const api = (key) => clientOf(server, key).sessions;
const ended = async (request, key) => api().wait((await sessionOn(server, request, key)).id);
const ask = (text, token = '$SESSION_TOKEN') =>
  `curl -s -o /dev/null -w '%{http_code} ' $OPENAI_BASE_URL/chat/completions -H "Authorization: Bearer ${token}" ` +
  `-H 'Content-Type: application/json' -H 'Stockade-History: latest' ` +
  `-d '{"model":"local/m","messages":[{"role":"user","content":"${text}"}]}'`;
const WAIT = 'echo ready; sleep 600';

describe('a death', () => {
  test('an agent killed mid-task finishes the task in a new sandbox, where the old token is dead', async () => {
    const first = await sessionOn(server, {
      policy: 'modelled',
      budget: { tokens: 100_000 },
      providerKeys: { local: 'sk-made-up-of-the-caller' },
      env: { PLANTED: 'a-planted-value' },
      command: sh(`echo $SESSION_TOKEN > ~/token; echo half > /tmp/work; ${ask('one')}; ${WAIT}`),
      resume: sh(`${ask('stale', '$(cat ~/token)')}; ${ask('two')}; echo $(cat /tmp/work) $SESSION_ID $PLANTED`),
    });
    await untilPrinted(server, first, 'ready');
    const sandbox = await Sandbox.connect(first.sandbox, server.sdk);
    await (await sandbox.commands.connect((await sandbox.commands.list())[0].pid)).kill();
    const last = await api().wait(first.id);
    expect(last).toMatchObject({
      restarts: 1,
      ending: { reason: 'exited', exitCode: 0 },
      spent: { calls: 2, tokens: 30 },
    });
    const { stdout, notices } = await logOf(server, first);
    expect(stdout).toBe(`200 ready\n401 200 half ${first.id} a-planted-value\n`);
    const starts = notices.filter(({ type }) => type === 'session.start');
    expect(new Set(starts.map(({ details }) => details.sandbox)).size).toBe(2);
    const { body, headers } = provider.requests.at(-1);
    expect(body.messages.filter(({ role }) => role === 'user').map(({ content }) => content)).toEqual(['one', 'two']);
    expect(headers.authorization).toBe('Bearer sk-made-up-of-the-caller');
    const seen = JSON.stringify([last, await api().list(), await auditOf(server), notices]) + databaseText();
    expect(['sk-made-up', 'a-planted-value'].filter((text) => seen.includes(text))).toEqual([]);
  });

  test('restarts are bounded, and the status is that of the last death', async () => {
    const session = await ended({ command: sh('echo run; kill -9 $$'), restarts: 2 });
    expect(session).toMatchObject({ restarts: 2, ending: { reason: 'died', exitCode: 137 } });
    expect((await logOf(server, session)).stdout).toBe('run\nrun\nrun\n');
    await expect(api().create({ command: ['true'], restarts: 6 })).rejects.toThrow('sessions.maxRestarts');
  });

  test.each([
    ['an exit status is no death', { command: sh('exit 3') }, [0, 3]],
    ['unless that is asked for', { command: sh('exit 3'), restartOnFailure: true }, [1, 0]],
    ['the memory limit is one', { command: sh('tail /dev/zero || exit 1'), policy: 'small' }, [1, 0]],
  ])('%s', async (_, request, expected) => {
    const { restarts, ending } = await ended({ ...request, resume: ['true'] });
    expect([restarts, ending.exitCode]).toEqual(expected);
  });

  test("files outlast the end of a sandbox's lifetime", async () => {
    const session = await ended({ policy: 'brief', command: sh('echo kept > a; sleep 600'), resume: ['cat', 'a'] });
    const { stdout, notices } = await logOf(server, session);
    expect(stdout).toBe('kept\n');
    expect(notices.find(({ type }) => type === 'session.exit').message).toContain('end of its lifetime');
  });

  test('a frozen session does not get round the freeze by dying, or by being resumed', async () => {
    const { key } = await newKey(server);
    const session = await sessionOn(server, { command: sh(WAIT), resume: ['true'] }, key);
    await server.api('POST', `/stockade/v1/sandboxes/${session.sandbox}/freeze`);
    expect((await api().get(session.id)).state).toBe('frozen');
    await server.api('DELETE', `/sandboxes/${session.sandbox}`, { key });
    expect(await api().wait(session.id)).toMatchObject({ restarts: 0, ending: { reason: 'frozen' } });
    await expect(api(key).resume(session.id)).rejects.toThrow('admin key');
    await expect(api(key).inspect(session.id, async () => {})).rejects.toThrow('admin key');
    await api().resume(session.id);
    expect((await api().wait(session.id)).ending.exitCode).toBe(0);
  });

  test('a revoked key starts no more sandboxes', async () => {
    const { key, id } = await newKey(server);
    const session = await sessionOn(server, { command: sh(WAIT), resume: ['true'] }, key);
    await server.cli(['keys', 'revoke', id]);
    await server.api('DELETE', `/sandboxes/${session.sandbox}`);
    expect((await api().wait(session.id)).ending).toMatchObject({
      reason: 'failed',
      message: expect.stringContaining('revoked'),
    });
  });
});

function databaseText() {
  const files = readdirSync(server.stateDir).filter((name) => /\.db(-wal)?$/.test(name));
  expect(files.length).toBeGreaterThan(0);
  return files.map((name) => readFileSync(`${server.stateDir}/${name}`, 'latin1')).join();
}

function storedBatchOf(id) {
  const database = new Database(statePaths(server.stateDir).database, { readonly: true });
  const batch = database.prepare('select sealed from session_output where session = ?').get(id);
  database.close();
  return batch;
}

test('a pause holds a session, and loses none of its output', async () => {
  const session = await sessionOn(server, { command: sh('echo a; read line; echo $line'), stdin: true });
  await untilPrinted(server, session, 'a');
  await Sandbox.pause(session.sandbox, server.sdk);
  expect((await api().get(session.id)).state).toBe('paused');
  await Sandbox.connect(session.sandbox, server.sdk);
  await api().input(session.id, { bytes: 'b\n', end: true });
  expect((await api().wait(session.id)).restarts).toBe(0);
  expect((await logOf(server, session)).stdout).toBe('a\nb\n');
});

test('a stop lets the agent act on SIGTERM, and a resume goes on from its files', async () => {
  const session = await sessionOn(server, {
    command: sh(`trap 'echo saved > a; echo bye; exit' TERM; ${WAIT} & wait`),
  });
  await untilPrinted(server, session, 'ready');
  await expect(api().remove(session.id)).rejects.toThrow('has not ended');
  expect((await api().stop(session.id)).ending).toMatchObject({ reason: 'stopped', exitCode: 143 });
  expect((await server.api('GET', '/stockade/v1/sandboxes')).body).toEqual([]);
  await api().resume(session.id, { command: ['cat', 'a'] });
  await api().wait(session.id);
  expect((await logOf(server, session)).stdout).toBe('ready\nbye\nsaved\n');
});

test.each(['modelled', 'strict'])(
  'after a timeout under %s, a command can be run on a copy of the files',
  async (policy) => {
    const session = await sessionOn(server, {
      policy,
      command: sh('cp in out; sleep 600'),
      env: { PLANTED: '1' },
      timeoutMs: 500,
      start: false,
    });
    await api().writeFile(session.sandbox, 'in', 'the task');
    await api().start(session.id);
    expect(await api().wait(session.id)).toMatchObject({ restarts: 0, ending: { reason: 'timeout', exitCode: 124 } });
    await api().inspect(session.id, async (sandbox) => {
      const script = 'cat out; rm out; env | grep -E "SESSION|PLANTED"; curl -s http://stockade.internal';
      const { stdout, exitCode } = await api().exec(sandbox, sh(script));
      expect([String(stdout), exitCode]).toEqual(['the task', 6]);
    });
    expect(String(await api().inspect(session.id, (sandbox) => api().readFile(sandbox, 'out')))).toBe('the task');
  },
);

test("with no policy named, it is the key's default if that grants a model, or else agent if the key may", async () => {
  const policyOf = async (policies) =>
    (await sessionOn(server, { command: ['true'], start: false }, (await newKey(server, { policies })).key)).policy;
  const keys = [['modelled', 'agent'], ['strict', 'agent'], ['strict']];
  expect(await Promise.all(keys.map(policyOf))).toEqual(['modelled', 'agent', 'strict']);
});

test('a session keeps the layers under its files when its template goes', async () => {
  const source = await sandboxOn(server);
  await source.files.write('from-template', 'still here');
  const { snapshotId } = await source.createSnapshot();
  await source.kill();
  const { id } = await ended({ template: snapshotId, command: ['true'], resume: ['cat', 'from-template'] });
  expect(await Sandbox.deleteSnapshot(snapshotId, server.sdk)).toBe(true);
  await api().resume(id);
  await api().wait(id);
  expect((await logOf(server, { id })).stdout).toBe('still here');
});

test('another project sees nothing', async () => {
  const { id } = await sessionOn(server, { command: sh(WAIT), stdin: true });
  const other = api((await newKey(server, { project: 'other', role: 'admin' })).key);
  expect(await other.list()).toEqual([]);
  for (const verb of ['get', 'start', 'stop', 'resume', 'remove', 'wait', 'inspect'])
    await expect(other[verb](id), verb).rejects.toThrow('was not found');
  await expect(other.input(id, { end: true })).rejects.toThrow('was not found');
  await expect(api((await newKey(server, { role: 'approver' })).key).get(id)).rejects.toThrow('role');
});

test('the log keeps its newest part, and says so', async () => {
  const session = await ended({ command: sh('seq 1500000') });
  const { stdout, notices } = await logOf(server, session);
  expect(stdout.endsWith('\n1499999\n1500000\n')).toBe(true);
  expect(stdout.length).toBeLessThan(1.3 * 2 ** 20);
  expect(notices[0].type).toBe('dropped');
});

test.each([
  [{ command: ['no-such-program'] }, 'command not found'],
  [{ command: ['true'], workdir: '/nowhere' }, 'does not exist'],
  [{}, 'no command to run'],
  [{ command: ['true'], providerKeys: { nobody: 'x' } }, 'provider that this server lacks'],
  [{ command: ['true'], policy: 'strict', user: 'root' }, 'strict'],
  [{ command: ['true'], budget: { usd: -1 } }, 'budget'],
  [{ command: ['true'], timeoutMs: 2 ** 31 }, '24 days'],
])('%j is refused, and leaves nothing', async (request, message) => {
  await expect(api().create(request)).rejects.toThrow(message);
  expect(await api().list()).toEqual([]);
  await until(() => !stored(server).disks, 'its disk to go');
});

describe('what is kept', () => {
  const usage = async (key) =>
    (await server.api('GET', '/stockade/v1/storage', { key })).body.find(({ id }) => id === 'sessions');

  test('rm deletes the disk, the log, the history and the objects', async () => {
    const { id } = await ended({
      policy: 'modelled',
      command: sh(ask('hello')),
    });
    const { history, objects, usage: bills } = clientOf(server);
    const put = await objects.url(id, 'in.txt', 'PUT');
    expect((await fetch(put.url, { method: 'PUT', body: 'input' })).ok).toBe(true);
    expect([(await objects.list(id)).objects.length, (await history.list()).some((row) => row.id === id)]).toEqual([
      1,
      true,
    ]);
    expect(await usage()).toMatchObject({ count: 1 });
    const { sealed } = storedBatchOf(id);
    await api().remove(id);
    expect(databaseText().includes(sealed.slice(0, 40))).toBe(false);
    expect([
      await objects.list(id).catch(({ code }) => code),
      (await history.list()).some((row) => row.id === id),
    ]).toEqual(['not_found', false]);
    expect(await usage()).toMatchObject({ count: 0 });
    expect(stored(server).disks).toBeUndefined();
    expect((await auditOf(server, 'type=session.delete')).some(({ details }) => details.session === id)).toBe(true);
    expect(JSON.stringify(await bills.report({ by: ['session'] }))).toContain(id);
  });

  test('an ended session counts towards the quota, until a prune takes it', async () => {
    const { key } = await newKey(server, { project: 'thrifty' });
    await server.cli(['projects', 'set', 'thrifty', '--storage', '4MiB']);
    const { id } = await api(key).create({ command: sh('head -c 5M /dev/urandom > big') });
    await api(key).wait(id);
    expect((await usage(key)).bytes).toBeGreaterThan(5 * 2 ** 20);
    await expect(api(key).create({ command: ['true'] })).rejects.toThrow('storage quota');
    await expect(api(key).resume(id)).rejects.toThrow('storage quota');
    await server.cli(['prune', '--sessions'], { env: { STOCKADE_API_KEY: key } });
    expect(await api(key).list()).toEqual([]);
  });

  test('an ended session expires with retention.paused, and a running one does not', async () => {
    const running = await sessionOn(server, { policy: 'fleeting', command: sh(WAIT) });
    await ended({ policy: 'fleeting', command: ['true'] });
    await until(async () => (await api().list()).length === 1, 'it to expire');
    expect(await output(await Sandbox.connect(running.sandbox, server.sdk), 'echo up')).toBe('up\n');
  });
});
