import { writeFileSync } from 'node:fs';
import { Sandbox } from 'e2b';
import { expect, test } from 'vitest';
import { auditOf, output, ownServer, sandboxOn, useServer } from './support/fixtures.ts';
import { findMarkers, newMarker } from './support/markers.ts';
import { until } from './support/server.ts';
import { useUpstream } from './support/upstream.ts';

const BRIEF = 'policies: { brief: { retention: { logs: 2s } } }';
const server = useServer({ config: `pools: [{ size: 1 }]\n${BRIEF}` });
const sink = await useUpstream({
  answer(response, { body }) {
    if (sink.status === 200) sink.text += body;
    response.writeHead(sink.status).end();
  },
});

const prune = (body, key) => server.api('POST', '/stockade/v1/storage/prune', { body, key });
const deleteSnapshot = (id) => server.api('DELETE', `/stockade/v1/snapshots/${id}`);
const newKey = async (body) => (await server.api('POST', '/stockade/v1/keys', { body })).body.key;
const isErased = async (on, { sandboxId }) => (await auditOf(on, `sandbox=${sandboxId}&type=audit.erase`)).length > 0;

async function ended(on, options, command = 'true') {
  const sandbox = await on.create(options);
  await sandbox.commands.run(command);
  await sandbox.kill();
  return sandbox;
}

async function verifyText(on, text) {
  writeFileSync(`${on.home}/log.jsonl`, text);
  const { key } = (await on.api('GET', '/stockade/v1/audit/key')).body;
  return (await on.cli(['audit', 'verify', '--file', `${on.home}/log.jsonl`, '--key', key])).stdout;
}

test('a marker is found nowhere once its sandbox, forks and snapshots are deleted, and its log is erased', async () => {
  const markers = {
    file: newMarker(),
    variable: newMarker(),
    written: newMarker(),
    command: newMarker(),
    metadata: newMarker(),
  };
  const found = async () => Object.keys(await findMarkers(server, markers));
  const bystander = await sandboxOn(server);
  const sandbox = await server.create({
    envs: { HUSH: markers.variable, WRITTEN: markers.written },
    metadata: { user: markers.metadata },
  });
  await sandbox.files.write('hush', markers.file);
  await sandbox.commands.run(`echo $WRITTEN > written; echo ${markers.command} > typed`);
  const { snapshotId } = await sandbox.createSnapshot();
  const [fork, paused] = await sandbox.fork({ count: 2 });
  const child = await Sandbox.create(snapshotId, server.sdk);
  const later = await child.createSnapshot();
  await paused.pause();
  for (const copy of [fork, child])
    expect(await output(copy, 'cat hush; echo $HUSH')).toBe(`${markers.file}${markers.variable}\n`);
  // A variable's value is stored sealed, if the sandbox does not write it down.
  expect(await found()).toEqual(['file', 'written', 'command', 'metadata']);

  for (const each of [sandbox, fork, paused, child]) await each.kill();
  await deleteSnapshot(snapshotId);
  expect(await found()).toContain('file');
  await deleteSnapshot(later.snapshotId);
  expect(await findMarkers(server, markers)).toEqual({ command: expect.anything(), metadata: expect.anything() });

  expect((await server.cli(['prune', '--logs', '--metadata', `user=${markers.metadata}`])).stdout).toMatch(
    /^Erased \d+ entries/m,
  );
  expect(await findMarkers(server, markers)).toEqual({});
  expect(await output(bystander, 'echo alive')).toBe('alive\n');
});

test("a snapshot that outlives its sandbox's log leaves no metadata in the database either", async () => {
  const markers = { metadata: newMarker() };
  const sandbox = await server.create({ metadata: { user: markers.metadata } });
  const { snapshotId } = await sandbox.createSnapshot();
  await sandbox.kill();
  await prune({ targets: ['logs'], sandboxes: [sandbox.sandboxId] });
  expect(await findMarkers(server, markers)).toHaveProperty('metadata');
  await deleteSnapshot(snapshotId);
  await prune({});
  expect(await findMarkers(server, markers)).toEqual({});
});

test("a killed sandbox's row, with its token and sealed variables, leaves the database's files unasked", async () => {
  const sandbox = await server.create();
  const markers = { token: sandbox.envdAccessToken };
  expect(await findMarkers(server, markers)).toHaveProperty('token');
  await sandbox.kill();
  await until(async () => !(await findMarkers(server, markers)).token, 'the scrub');
});

test("killing erases nothing, and only an admin of its project can erase a sandbox's log, after its end", async () => {
  await server.api('PUT', '/stockade/v1/projects/acme', { body: {} });
  const [runner, admin, stranger] = await Promise.all(
    [{ project: 'acme' }, { project: 'acme', role: 'admin' }, { role: 'admin' }].map(newKey),
  );
  const sandbox = await server.create({ apiKey: runner });
  await sandbox.commands.run('echo hush');
  const request = { targets: ['logs'], sandboxes: [sandbox.sandboxId] };
  expect((await prune(request, admin)).body.message).toContain('only after "stockade kill"');
  expect((await prune({ targets: ['logs'] }, admin)).body.items).toEqual([]);
  await sandbox.kill();
  expect([(await prune(request, runner)).status, (await prune(request, stranger)).status]).toEqual([403, 404]);
  expect((await prune({ targets: ['unused', 'snapshots', 'paused'] }, runner)).status).toBe(200);
  expect((await prune({ ...request, dryRun: true }, admin)).body.erasedEntries).toBeGreaterThan(2);
  const logs = async () =>
    (await server.cli(['logs', sandbox.sandboxId], { env: { STOCKADE_API_KEY: runner } })).stdout;
  expect(await logs()).toContain('echo hush');

  await prune(request, admin);
  expect(await logs()).toMatch(
    /info {3}\(command\.start: erased\)\n.*info {3}\(sandbox\.end: erased\)\n.*because it was pruned\n$/s,
  );
  const entries = await auditOf(server, `sandbox=${sandbox.sandboxId}`);
  const erasure = entries.pop();
  expect(erasure).toMatchObject({
    type: 'audit.erase',
    actor: expect.any(String),
    details: { entries: entries.length },
  });
  for (const { erasedBy, details } of entries) expect([erasedBy, details]).toEqual([erasure.id, {}]);
  const exported = (await server.cli(['audit', 'export'])).stdout;
  expect(exported).not.toContain('echo hush');
  for (const verdict of [(await server.cli(['audit', 'verify'])).stdout, await verifyText(server, exported)])
    expect(verdict).toMatch(/^OK: .*\nThe payloads of \d+ have been erased/);
});

test('logs are selected by all of their metadata, and by age', async () => {
  const [both, one] = await Promise.all(['2', '3'].map((b) => ended(server, { metadata: { a: '1', b } })));
  const ids = async (terms) => (await prune({ targets: ['logs'], ...terms })).body.items.map(({ id }) => id);
  expect(await ids({ olderThanMs: 3_600_000 })).toEqual([]);
  expect(await ids({ metadata: Object.entries({ a: '1', b: '2' }) })).toEqual([both.sandboxId]);
  const rest = await ids({ olderThanMs: 1 });
  expect([rest.includes(one.sandboxId), rest.includes(both.sandboxId)]).toEqual([true, false]);
});

test("a policy erases its sandboxes' logs by itself, across kill -9, and never ahead of the sink", async () => {
  Object.assign(sink, { status: 503, text: '' });
  const own = await ownServer({ config: `pools: []\n${BRIEF}\naudit: { sink: { url: "http://${sink.via}" } }` });
  const markers = { command: newMarker() };
  const [kept, running] = [await ended(own), await own.create({ policy: 'brief' })];
  const brief = await ended(own, { policy: 'brief' }, `echo ${markers.command}`);
  await own.signal('SIGKILL');
  await own.start();
  await until(() => own.log.includes('before the audit sink has taken them'), 'the refusal');
  expect(await isErased(own, brief)).toBe(false);
  sink.status = 200;
  await until(() => sink.text.includes('"audit.erase"'), 'the erasure', 40_000);
  await until(async () => !(await findMarkers(own, markers)).command, 'the scrub');
  expect(sink.text).toContain(markers.command);
  expect(await verifyText(own, sink.text)).toMatch(/^OK/);
  const [erasure] = await auditOf(own, 'type=audit.erase');
  expect(erasure).toMatchObject({
    sandbox: brief.sandboxId,
    actor: null,
    message: expect.stringContaining('the policy brief keeps it for 2s'),
  });
  expect([await isErased(own, kept), await isErased(own, running)]).toEqual([false, false]);
});
