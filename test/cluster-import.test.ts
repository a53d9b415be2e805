import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Sandbox, Volume } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { archive, isCold, outputFrom, sandboxWith } from './support/archive.ts';
import { TestCluster } from './support/cluster.ts';
import { auditOf, output } from './support/fixtures.ts';
import { download, upload } from './support/objects.ts';
import { startProvider } from './support/providers.ts';
import { keyOf, newValue, setSecret } from './support/secrets.ts';
import { TestServer, until } from './support/server.ts';
import { clientOf, logOf } from './support/sessions.ts';
import { stateOf, stored } from './support/state.ts';

const provider = await startProvider();
const configWith = (policies) =>
  JSON.stringify({
    pools: [],
    providers: { local: { api: 'openai', url: provider.openaiUrl } },
    policies: { agent: { models: { allow: ['local/*'] }, storage: { quota: '1MiB' } }, ...policies },
  });
const source = new TestServer({ config: configWith({ spare: {} }) });
const cluster = new TestCluster({ config: configWith(), replicas: 2, through: 'follower' });
const marker = newValue();
const CHAT = JSON.stringify({ model: 'local/small', messages: [{ role: 'user', content: marker }] });
/** `minimal` has no curl. */
const CALL_MODEL = `exec 3<>/dev/tcp/stockade.internal/80
printf 'POST /openai/v1/chat/completions HTTP/1.0\\r\\nX-API-Key: %s\\r\\nContent-Type: application/json\\r\\nContent-Length: ${CHAT.length}\\r\\n\\r\\n%s' $SESSION_TOKEN '${CHAT}' >&3
head -n 1 <&3; cat <&3 >/dev/null`;
let made;

async function fillSource() {
  const key = await keyOf(source, { project: 'acme', policies: ['spare'] });
  await setSecret(source, 'forge', { hosts: ['forge.test'] });
  await Volume.create('data', source.sdk);
  const paused = await sandboxWith(source, `echo ${marker} | tee /kept /data/f; chown 7:8 /data/f`, {
    volumeMounts: { '/data': 'data' },
    envs: { TOKEN: marker },
  });
  await paused.pause({ keepMemory: false });
  const running = await sandboxWith(source, 'echo warm >/state', { envs: { TOKEN: marker } });
  await running.createSnapshot({ name: 'warm' });
  await output(running, 'echo cold >/state', { user: 'root' });
  await running.createSnapshot({ name: 'cold' });
  await archive(source, 'cold');
  const { sessions } = clientOf(source);
  const session = await sessions.create({ template: 'minimal', policy: 'agent', command: ['bash', '-c', CALL_MODEL] });
  await sessions.wait(session.id);
  await upload(source, session.id, 'report', marker);
  return { key, paused, running, session };
}

beforeAll(async () => {
  mkdirSync(`${cluster.home}/volumes`, { recursive: true });
  cluster.workerFlags = ['--volumes-dir', `${cluster.home}/volumes`];
  await source.start();
  [made] = await Promise.all([fillSource(), cluster.start()]);
}, 180_000);
afterAll(() => Promise.all([source.destroy(), cluster.destroy(), provider.close()]));

const importing = (args = [], env = {}) =>
  cluster.cli(['cluster', 'import', '--data-dir', source.dataDir, ...args], { env: { HOME: source.home, ...env } });
const get = async (server, path) => (await server.api('GET', `/stockade/v1/${path}`)).body;
const refusal = (text) => ({ status: 125, stderr: expect.stringContaining(text) });

test('an import needs TLS, an operator, the master key, and a cluster that holds nothing', async () => {
  writeFileSync(`${source.home}/other.key`, randomBytes(32).toString('hex'));
  const cases = [
    [[], { STOCKADE_API_URL: `http://cluster.localhost:${cluster.port}` }, 'has no TLS'],
    [['--master-key-file', `${source.home}/other.key`], {}, 'No master key at hand'],
  ];
  for (const [args, env, text] of cases) expect(await importing(args, env)).toMatchObject(refusal(text));
  const post = async (server, key) => (await server.api('POST', '/stockade/v1/cluster/import', { key })).body.message;
  expect(await post(source)).toContain('no cluster');
  expect(await post(cluster, await keyOf(cluster))).toContain('needs an admin key');
  const { name } = await setSecret(cluster, 'early', { hosts: ['forge.test'] });
  expect(await post(cluster)).toContain('this has secrets');
  await cluster.api('DELETE', `/stockade/v1/secrets/${name}`);
});

test('one that fails at its last row leaves the cluster as it was', async () => {
  await cluster.postgres.query('alter table objects add constraint cut check (false)');
  const outcome = await importing();
  await cluster.postgres.query('alter table objects drop constraint cut');
  expect(outcome).toMatchObject(refusal('violates check constraint'));
  expect(await get(cluster, 'secrets')).toEqual([]);
  await until(() => [...cluster.s3.objects.keys()].join() === 'audit/head', 'the bucket to be cleared');
});

test('run again, it brings all, keeps what the cluster did meanwhile, and leaves the machine as it was', async () => {
  const { key, paused, running, session } = made;
  const before = stored(source);
  const given = [];
  let isImporting = true;
  const outcome = importing().finally(() => (isImporting = false));
  for (; isImporting; await sleep(100)) given.push((await keyOf(cluster).catch(() => undefined)) ?? []);
  const { stderr, status } = await outcome;
  expect(status, stderr + cluster.log).toBe(0);
  expect(stderr).toMatch(/snapshots: 2, paused sandboxes: 1, volumes: 1, sessions: 1.*stay behind: 1.*config: spare/s);
  expect(stored(source)).toEqual(before);
  expect(await output(running, 'cat /state')).toBe('cold\n');
  expect((await source.api('GET', '/stockade/v1/server', { key: cluster.key })).status).toBe(401);

  expect((await cluster.api('GET', '/stockade/v1/server', { key })).body.key.project).toBe('acme');
  for (const key of given.flat()) expect((await cluster.api('GET', '/stockade/v1/server', { key })).status).toBe(200);
  expect(await get(cluster, 'secrets')).toEqual(await get(source, 'secrets'));
  expect(JSON.stringify(await get(cluster, `history/${session.id}/export`))).toContain(marker);
  const [there, here] = await Promise.all([cluster, source].map((server) => get(server, 'usage?by=model')));
  expect(there.filter(({ calls }) => calls === 1)).toEqual([here.find(({ calls }) => calls === 1)]);
  expect(await (await download(cluster, session.id, 'report')).text()).toBe(marker);
  expect((await logOf(cluster, session)).stdout).toContain('200 OK');
  expect(await outputFrom(cluster, 'warm', 'cat /state; echo $TOKEN')).toBe(`warm\n${marker}\n`);
  expect(await isCold(cluster, 'cold')).toBe(true);
  expect(await outputFrom(cluster, 'cold', 'cat /state')).toBe('cold\n');
  const resumed = await Sandbox.connect(paused.sandboxId, cluster.sdk);
  expect(await output(resumed, 'cat /kept /data/f; echo $TOKEN; stat -c %u:%g /data/f')).toBe(
    `${`${marker}\n`.repeat(3)}7:8\n`,
  );
  expect(await stateOf(cluster, running)).toBeUndefined();
});

test("the log holds the machine's entries as they were, and then the cluster's", async () => {
  const { id: seq, hash } = (await auditOf(source, 'type=backup.create')).at(-1);
  const verdict = await cluster.api('POST', '/stockade/v1/audit/verify', { body: { heads: [{ seq, hash }] } });
  expect(verdict.body).toMatchObject({ ok: true });
  expect((await auditOf(cluster, 'type=secret&text=early'))[0].details.beforeImport.id).toBeLessThan(seq);
  expect((await cluster.api('POST', '/stockade/v1/cluster/import')).body.message).toContain('took an import at');
});

test('a cluster refuses what needs one machine, and says what to do', async () => {
  const advice = {
    backups: 'Back up the database',
    'server/stop': 'Scale',
    'config/reload': 'Restart',
    reviews: 'on a machine',
  };
  for (const [path, text] of Object.entries(advice))
    expect((await cluster.api('POST', `/stockade/v1/${path}`, { body: {} })).body.message).toContain(text);
});
