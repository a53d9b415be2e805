import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { request as plainRequest } from 'node:http';
import { request as secureRequest } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { Sandbox } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import WebSocket from 'ws';
import { TestCluster } from './support/cluster.ts';
import { restricted } from './support/cluster-members.ts';
import { auditOf, output } from './support/fixtures.ts';
import { startApp } from './support/preview-app.mjs';
import { scratchDirectory } from './support/scratch.ts';
import { run, STOCKADE, until } from './support/server.ts';

const QUOTA = 3;
const cluster = new TestCluster({ replicas: 2, lease: '10s', config: 'pools: [{ size: 1 }]' });
let app;
beforeAll(async () => {
  await cluster.start();
  app = await startApp(await cluster.create({ timeoutMs: 900_000 }));
});
afterAll(() => cluster.destroy());

const admin = (method, path, body) => cluster.api(method, `/stockade/v1${path}`, { body });
const makeProject = (name, client = cluster) => client.api('PUT', `/stockade/v1/projects/${name}`, { body: {} });
const projects = async () => (await admin('GET', '/projects')).body.map(({ id }) => id);

async function expectAllKept() {
  expect(await output(app, 'pgrep -c -x node')).not.toBe('0\n');
  expect((await admin('POST', '/audit/verify', {})).body).toMatchObject({ ok: true });
}

/** Writes without a pause, on connections that it keeps. */
function load(prefix) {
  const seen = { acknowledged: [], failures: [] };
  let [isOver, count] = [false, 0];
  const loops = [1, 2, 3].map(async () => {
    while (!isOver) {
      const name = `${prefix}-${count++}`;
      const { status } = await makeProject(name).catch((error) => ({ status: error.cause ?? error }));
      if (status === 200) seen.acknowledged.push(name);
      else seen.failures.push(status);
    }
  });
  const progress = () => {
    const wanted = seen.acknowledged.length + 6;
    return until(() => seen.acknowledged.length >= wanted, 'writes to be served', 60_000);
  };
  const end = async () => {
    await progress();
    isOver = true;
    await Promise.all(loops);
    return seen;
  };
  return { progress, end };
}

test('a follower serves commands, previews, WebSockets and TLS, and judges each client by its own address', async () => {
  const { address, client } = await cluster.follower();
  const { sandboxId } = app;
  const relayed = await Sandbox.connect(sandboxId, { ...client.sdk, timeoutMs: 900_000 });
  expect(await output(relayed, 'echo relayed')).toBe('relayed\n');
  const headers = { Host: app.getHost(3000), 'E2B-Traffic-Access-Token': app.trafficAccessToken };
  const socket = new WebSocket(client.url, { headers });
  await once(socket, 'open');
  socket.send('there');
  expect(String((await once(socket, 'message'))[0])).toBe('echo there');
  socket.terminate();

  const outsider = '10.77.0.2';
  execFileSync('ip', ['address', 'add', outsider, 'dev', 'lo']);
  const ca = (await admin('GET', '/server/authority')).body.certificate;
  const visit = async (request) => {
    const options = { host: address, port: cluster.port, localAddress: outsider, headers, ca, agent: false };
    return JSON.parse(await text((await once(request(options).end(), 'response'))[0]));
  };
  expect((await visit(secureRequest)).headers['x-forwarded-proto']).toBe('https');
  expect((await visit(plainRequest)).message).toContain('takes no plain HTTP from the network');
  await expect.poll(() => auditOf(cluster, 'type=refusal')).toMatchObject([{ details: { from: outsider } }]);
});

test('kill -9 of the leader amid creates loses none that was acknowledged, and passes no quota', async () => {
  await admin('PUT', '/projects/capped', { maxSandboxes: QUOTA });
  const { key } = (await admin('POST', '/keys', { project: 'capped' })).body;
  const [leader, { client }] = [await cluster.leader(), await cluster.follower()];
  const create = () =>
    client.api('POST', '/sandboxes', { key, body: { templateID: 'base', timeout: 600 } }).catch(() => ({}));
  const stream = await (await Sandbox.connect(app.sandboxId, client.sdk)).commands.run('sleep 99', {
    background: true,
  });
  const cut = expect(stream.wait()).rejects.toThrow();
  const before = Array.from({ length: QUOTA }, create);
  await Promise.race(before);
  await leader.signal('SIGKILL');
  await cut;
  const after = await Promise.all(Array.from({ length: QUOTA }, create));
  expect(after.map(({ status }) => status).filter((status) => status !== 201)).toContain(429);
  const acknowledged = [...(await Promise.all(before)), ...after].flatMap(({ body }) => body?.sandboxID ?? []);
  const listed = (await client.api('GET', '/sandboxes', { key })).body.map(({ sandboxID }) => sandboxID);
  expect(listed).toHaveLength(QUOTA);
  expect(listed).toEqual(expect.arrayContaining(acknowledged));
  for (const id of listed) {
    const sandbox = await Sandbox.connect(id, { ...client.sdk, apiKey: key });
    expect(await output(sandbox, 'echo alive')).toBe('alive\n');
    await sandbox.kill();
  }
  await expectAllKept();
});

test('replicas that are stopped in turn fail no request, and leave the warm pool alone', async () => {
  await cluster.start();
  await cluster.poolsFull();
  const warm = await until(() => cluster.slots().length === 2 && cluster.slots(), 'ended sandboxes to be gone');
  const writes = load('rolled');
  for (const role of ['follower', 'leader']) {
    const replica = await cluster.withRole(role);
    await writes.progress();
    replica.process.kill('SIGTERM');
    await until(() => replica.isLeaving, 'it to get the signal');
    expect((await replica.probe('/ready')).status).not.toBe(200);
    expect(await replica.exited).toEqual([0, null]);
    await replica.start();
    await cluster.follower();
  }
  expect((await writes.end()).failures).toEqual([]);
  await cluster.poolsFull();
  expect(cluster.slots()).toEqual(warm);
  await expectAllKept();
});

test('a leader that was frozen and deposed writes nothing, and follows without having exited', async () => {
  const leader = await cluster.leader();
  const socket = connect(cluster.port, leader.address);
  const head = `HTTP/1.1\r\nHost: localhost\r\nX-API-Key: ${cluster.key}\r\nContent-Length: 2\r\n\r\n`;
  socket.write(`PUT /stockade/v1/projects/early ${head}{}`);
  expect(String(await once(socket, 'data'))).toMatch(/^HTTP\/1.1 200/);
  await leader.signal('SIGSTOP');
  socket.write(`PUT /stockade/v1/projects/late ${head}{}`);
  const late = text(socket).catch(() => '');
  // PostgreSQL does this itself after ten seconds of silence.
  await cluster.postgres.query('select pg_terminate_backend(pid) from leader');
  await cluster.leader();
  await leader.signal('SIGCONT');
  expect(await late).not.toContain('200 OK');
  expect(await cluster.follower()).toBe(leader);
  expect(await cluster.postgres.query("select id from projects where id = 'late'")).toEqual([]);
  expect((await makeProject('relayed', leader.client)).status).toBe(200);
  await expectAllKept();
});

test('a crash of PostgreSQL loses nothing acknowledged, and replicas stay ready and hold their clients', async () => {
  const writes = load('crashed');
  await writes.progress();
  await cluster.postgres.kill();
  const probes = () => Promise.all(cluster.replicas.map((replica) => replica.probe('/ready')));
  await expect.poll(probes, { timeout: 30_000 }).toMatchObject(Array(2).fill({ status: 200, role: 'waiting' }));
  const held = cluster.replicas.map(({ url }) =>
    once(plainRequest(`${url}/health`, { agent: false }).end(), 'response'),
  );
  await cluster.postgres.start();
  expect((await Promise.all(held)).map(([{ statusCode }]) => statusCode)).toEqual([200, 200]);
  const { acknowledged } = await writes.end();
  expect(await projects()).toEqual(expect.arrayContaining(acknowledged));
  await expectAllKept();
});

test('a replica that is older than the database does not lead, and relays to one that can', async () => {
  const [leader, older] = [await cluster.leader(), await cluster.follower()];
  await cluster.postgres.query('insert into migrations values (9999)');
  await leader.signal('SIGKILL');
  await until(() => /cannot lead: This data has format/.test(older.log), 'it to step back');
  await cluster.postgres.query('delete from migrations where version = 9999');
  await leader.start();
  expect((await makeProject('upgraded', older.client)).status).toBe(200);
});

test('a replica refuses to be root or to lack its admin key, and one machine refuses its config', async () => {
  const scratch = scratchDirectory();
  const args = ['replica', '--config', cluster.configPath, '--scratch-dir', scratch, '--address', '127.0.0.1'];
  const [program, ...before] = restricted(scratch);
  const env = { ...cluster.replicaEnv, HOME: scratch };
  const outcomes = await Promise.all([
    run(STOCKADE, args, { env }),
    run(program, [...before, ...args, '--public-url', cluster.url], { env: { ...env, STOCKADE_API_KEY: '' } }),
    run(STOCKADE, ['serve', '--config', cluster.configPath], { env }),
  ]);
  expect(outcomes.map(({ stderr }) => stderr)).toEqual(
    ['does not run as root', 'admin key from STOCKADE_API_KEY', 'Run "stockade replica"'].map((part) =>
      expect.stringContaining(part),
    ),
  );
});
