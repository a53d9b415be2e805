import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { Sandbox, Volume } from 'e2b';
import { describe, expect, test } from 'vitest';
import { auditOf, output, ownServer, sandboxOn, useServer } from './support/fixtures.ts';
import { until } from './support/server.ts';
import { clientOf, sessionOn, sh } from './support/sessions.ts';
import { pointAt } from './support/volumes.ts';

const MiB = 2 ** 20;
const CONFIG = `
pools: [{ size: 1 }]
policies:
  brief: { retention: { paused: 2s, snapshots: 2s } }
  dozing: { idle: 1s, retention: { paused: 1s } }
`;
const server = useServer({ config: CONFIG });
const admin = (method, path, body, key) => server.api(method, `/stockade/v1${path}`, { body, key });
const fill = (sandbox, name, mebibytes) =>
  sandbox.commands.run(`head -c ${mebibytes}M /dev/urandom > ${name}; sync ${name}`);
const idsOf = (rows) => rows.map(({ id }) => id);

let projects = 0;

/** A project of its own, as its runner sees it. */
async function newProject(settings = {}) {
  const id = `project${++projects}`;
  await admin('PUT', `/projects/${id}`, settings);
  const { key } = (await admin('POST', '/keys', { project: id, policies: ['*'] })).body;
  const cli = (...args) => server.cli(args, { env: { STOCKADE_API_KEY: key } });
  return {
    id,
    key,
    cli,
    sdk: { ...server.sdk, apiKey: key },
    create: (options) => sandboxOn(server, { apiKey: key, ...options }),
    prune: async (body) => (await admin('POST', '/storage/prune', body, key)).body,
    df: async () =>
      Object.fromEntries((await admin('GET', '/storage?items=true', undefined, key)).body.map((row) => [row.id, row])),
    async build(line, ...args) {
      const dir = `${server.home}/${id}`;
      mkdirSync(dir, { recursive: true });
      writeFileSync(`${dir}/note`, line);
      writeFileSync(`${dir}/Dockerfile`, `FROM base\nCOPY note /note\nRUN ${line}\n`);
      const built = await (args.length > 0
        ? cli('build', dir, ...args)
        : cli('run', '--dockerfile', `${dir}/Dockerfile`, '--', 'true'));
      expect(built.status, built.stderr).toBe(0);
    },
  };
}

describe('df and prune', () => {
  test('a shared layer counts once, and is freed only with the last snapshot that keeps it', async () => {
    const { create, df, prune, sdk, cli } = await newProject();
    const sandbox = await create({ metadata: { generation: '1' } });
    await fill(sandbox, 'big', 30);
    const { snapshotId } = await sandbox.createSnapshot();
    const child = await Sandbox.create(snapshotId, { ...sdk, metadata: { generation: '2' } });
    await child.createSnapshot();
    const { snapshots, running, 'built-in': images } = await df();
    const { current } = (await server.api('GET', '/stockade/v1/images')).body;
    expect([images.count, images.bytes > 100 * MiB]).toEqual([current.length, true]);
    expect([snapshots.count, running.count, running.bytes > 30 * MiB]).toEqual([2, 2, true]);
    expect(snapshots.bytes / MiB).toSatisfy((size) => size > 30 && size < 45);
    expect((await prune({ targets: ['snapshots'], metadata: [['generation', '1']] })).items).toEqual([]);

    await child.kill();
    expect((await df()).snapshots.reclaimableBytes).toBe(snapshots.bytes);
    expect((await cli('df', '-v')).stdout).toMatch(
      /^Snapshots +2 +[\d.]+MiB +[\d.]+MiB +prune --snapshots$.*^snapshots .* yes$/ms,
    );
    expect(await prune({})).toMatchObject({ items: [], freedBytes: 0 });
    expect(await prune({ targets: ['snapshots'], metadata: [['generation', '1']] })).toMatchObject({
      items: [{}],
      freedBytes: 0,
    });
    expect((await cli('prune', '--snapshots', '--older-than', '1h')).stderr).toBe('Nothing to prune.\n');
    expect((await prune({ targets: ['snapshots'], dryRun: true })).freedBytes).toBe(snapshots.bytes);
    expect((await cli('prune', '--snapshots')).stdout).toMatch(/^Freed [34]\d(\.\d+)?MiB\.$/m);
    expect((await df()).snapshots).toMatchObject({ count: 0, bytes: 0 });
  });

  test("a session's log counts under sessions, and never as the audit log", async () => {
    const sizes = async () =>
      Object.fromEntries((await admin('GET', '/storage')).body.map((row) => [row.id, row.bytes]));
    const { sessions } = clientOf(server);
    const before = await sizes();
    const { id } = await sessionOn(server, { command: sh('head -c 6M /dev/urandom') });
    await sessions.wait(id);
    const kept = await sizes();
    await sessions.remove(id);
    expect(kept.sessions - before.sessions).toBeGreaterThan(6 * MiB);
    for (const { logs } of [kept, await sizes()])
      expect(logs).toSatisfy((bytes) => bytes > 0 && bytes < before.logs + MiB);
  });

  test("reading a volume's content adds no running sandbox", async () => {
    const { df, sdk } = await newProject();
    pointAt(server);
    await (await Volume.create('data', sdk)).writeFile('/note', 'n');
    expect(await df()).toMatchObject({ running: { count: 0 }, volumes: { count: 1 } });
  });

  test('a cold snapshot counts under cold storage, and its copy goes with it', async () => {
    const { id, create, df, prune, key } = await newProject();
    const sandbox = await create();
    await fill(sandbox, 'big', 2);
    const { snapshotId } = await sandbox.createSnapshot();
    expect((await admin('POST', '/cold-snapshots', { snapshot: snapshotId }, key)).status).toBeLessThan(300);
    const { snapshots, cold } = await df();
    expect([snapshots.bytes, cold.count, cold.bytes > 2 * MiB]).toEqual([0, 1, true]);
    expect((await admin('PUT', `/projects/${id}`, {})).body.inUse.storageBytes).toBe(cold.bytes);
    expect(await prune({ targets: ['snapshots'] })).toMatchObject({ freedColdBytes: cold.bytes, failed: [] });
    expect((await df()).cold.count).toBe(0);
  });

  test('a plain prune takes caches and unnamed templates, and nothing that a user made', async () => {
    const { id, build, create, df, cli, sdk } = await newProject();
    await build('echo named > /made', '--tag', 'kept');
    await build('echo unnamed > /made');
    await Volume.create('data', sdk);
    await (await create()).pause();
    const before = await df();
    expect(before).toMatchObject({ templates: { count: 2 }, paused: { count: 1 }, volumes: { count: 1 } });
    const { freedBytes, items } = JSON.parse((await cli('prune', '--json')).stdout);
    expect(new Set(items.map(({ kind }) => kind))).toEqual(new Set(['templates', 'cache']));
    expect(freedBytes).toBe(before.templates.reclaimableBytes + before.cache.reclaimableBytes);
    expect(await df()).toMatchObject({
      templates: { count: 1 },
      cache: { count: 0 },
      paused: { count: 1 },
      volumes: { count: 1 },
    });
    expect(await output(await create({ template: 'kept' }), 'cat /made')).toBe('named\n');
    expect(await auditOf(server, `project=${id}&type=storage.prune`)).toMatchObject([
      { details: { counts: { templates: 1 } } },
    ]);
  });

  test("a project sees and prunes only its own, and an operator another's only by naming it", async () => {
    const [owner, other] = [await newProject(), await newProject()];
    const sandbox = await owner.create();
    await sandbox.pause();
    const theirs = await other.df();
    expect([theirs.paused.count, theirs.logs, theirs.foreign]).toEqual([0, undefined, undefined]);
    const paused = { targets: ['paused'] };
    const approver = (await admin('POST', '/keys', { project: owner.id, role: 'approver' })).body.key;
    for (const [body, key] of [
      [{ ...paused, project: owner.id }, other.key],
      [{ ...paused, allProjects: true }, other.key],
      [{ targets: ['foreign'] }, other.key],
      [paused, approver],
    ])
      expect((await admin('POST', '/storage/prune', body, key)).status).toBe(403);
    expect((await admin('GET', `/storage?project=${owner.id}`, undefined, other.key)).status).toBe(403);
    expect([(await other.prune(paused)).items, (await admin('POST', '/storage/prune', paused)).body.items]).toEqual([
      [],
      [],
    ]);
    expect((await server.cli(['df', '-v'])).stdout).toContain(sandbox.sandboxId);
    expect(idsOf((await admin('POST', '/storage/prune', { ...paused, project: owner.id })).body.items)).toEqual([
      sandbox.sandboxId,
    ]);
    await expect(sandbox.getInfo()).rejects.toThrow('not found');
  });

  test('kill selects by all pairs, and no empty or malformed filter selects anything', async () => {
    const { create, cli, key, df } = await newProject();
    const [both, paused] = await Promise.all([1, 2].map(() => create({ metadata: { user: 'a=b', job: '1' } })));
    const spared = await create({ metadata: { user: 'a=b' } });
    await Promise.all([paused.pause(), spared.pause()]);
    for (const filter of ['', 'user', '=a'])
      expect((await cli('kill', '--metadata', filter)).stderr).toContain('Expected KEY=VALUE');
    expect(await cli('kill', '--metadata', '__proto__=')).toMatchObject({ status: 0, stdout: '' });
    for (const filter of [
      { metadata: [] },
      { metadata: {} },
      { metadata: null },
      { metadata: [['', '']] },
      { sandboxes: [] },
      { olderThanMs: 0 },
      { metdata: [] },
    ])
      expect((await admin('POST', '/storage/prune', { targets: ['paused'], ...filter }, key)).status).toBe(400);
    expect((await cli('prune', '--metadata', 'job=1')).stderr).toContain('--snapshots, --paused, --logs');
    const { stdout } = await cli('kill', '--metadata', 'user=a=b', '--metadata', 'job=1');
    expect(stdout.trim().split('\n').sort()).toEqual([both.sandboxId, paused.sandboxId].sort());
    expect(idsOf((await df()).paused.items)).toEqual([spared.sandboxId]);
  });

  test('files that another database left are shown, and go only when an operator asks', async () => {
    const own = await ownServer({ config: 'pools: []' });
    const sandbox = await own.create();
    await sandbox.createSnapshot();
    await sandbox.kill();
    await own.signal('SIGTERM');
    rmSync(own.stateDir, { recursive: true });
    await own.start();
    await own.cli(['prune']);
    expect((await own.cli(['df'])).stdout).toMatch(/^Foreign files +1 .* prune --foreign$/m);
    expect((await own.cli(['prune', '--foreign'])).stdout).toMatch(/^Freed [\d.]+[KM]iB/m);
    expect((await own.cli(['df'])).stdout).not.toContain('Foreign');
  });
});

describe('expiry', () => {
  test('a paused sandbox expires by its policy, and an idle or resumed one does not', async () => {
    const { create, df } = await newProject();
    const [idle, resumed, kept, brief] = await Promise.all(
      ['dozing', 'brief', 'default', 'brief'].map((policy) => create({ policy })),
    );
    await until(
      async () => (await auditOf(server, `sandbox=${idle.sandboxId}&type=sandbox.pause`))[0],
      'the idle pause',
    );
    await resumed.pause();
    await resumed.connect();
    await kept.pause();
    await brief.pause();
    const end = await until(
      async () => (await auditOf(server, `sandbox=${brief.sandboxId}&type=sandbox.end`))[0],
      'the expiry',
    );
    expect(end.message).toContain('it was paused for 2s (retention.paused of the policy brief)');
    expect(idsOf((await df()).paused.items)).toEqual([kept.sandboxId]);
    for (const sandbox of [idle, resumed]) expect(await output(sandbox, 'echo here')).toBe('here\n');
  });

  test('a snapshot expires unused, and not while a sandbox or a pool has it', async () => {
    const { id, create, df } = await newProject();
    const snapshotOf = async (sandbox, name) => (await sandbox.createSnapshot({ name })).snapshotId;
    const source = await create({ policy: 'brief' });
    await snapshotOf(await create(), 'kept');
    const user = await create({ template: await snapshotOf(source, 'used'), policy: 'brief' });
    const pool = { template: await snapshotOf(source, 'pooled'), policy: 'brief', size: 1 };
    expect(
      (
        await admin(
          'PUT',
          '/pools',
          pool,
          (
            await admin('POST', '/keys', { project: id, role: 'admin', policies: ['*'] })
          ).body.key,
        )
      ).status,
    ).toBeLessThan(300);
    await snapshotOf(source, 'unused');
    const left = (count) =>
      until(async () => {
        const { items } = (await df()).snapshots;
        return items.length <= count && items.map(({ name }) => name);
      }, 'the expiry');
    expect(await left(3)).toEqual(['kept', 'used', 'pooled']);
    await user.kill();
    expect(await left(2)).toEqual(['kept', 'pooled']);
    const [deletion] = await auditOf(server, `project=${id}&type=template.delete`);
    expect(deletion.message).toContain('it was unused for 2s (retention.snapshots of the policy brief)');
  });

  test('caches and unnamed templates expire once a reload says so, and a named template still boots', async () => {
    const { id, build, create, df } = await newProject();
    await build('echo named > /made', '--tag', 'kept');
    await build('echo unnamed > /made');
    const days = ({ usedAt, expiresAt }) => (Date.parse(expiresAt) - Date.parse(usedAt)) / 86_400_000;
    expect(new Set((await df()).cache.items.map(days))).toEqual(new Set([14]));
    writeFileSync(server.configPath, `${CONFIG}storage: { caches: 1s, unnamedTemplates: 1s }`);
    expect((await server.cli(['reload'])).status).toBe(0);
    await until(
      async () => ((usage) => usage.cache.count === 0 && usage.templates.count === 1)(await df()),
      'the expiry',
    );
    expect((await auditOf(server, `project=${id}&type=storage.prune`))[0].message).toContain(
      'unused for 1s (storage.caches)',
    );
    expect(await output(await create({ template: 'kept' }), 'cat /made')).toBe('named\n');
  });
});

test('a storage quota refuses what would pass it, and names the fix', async () => {
  const { id, create, sdk, prune } = await newProject();
  const set = async (size) => (await server.cli(['projects', 'set', id, '--storage', size])).stdout;
  expect(await set('30MiB')).toContain('0B of 30MiB');
  const sandbox = await create();
  await fill(sandbox, 'big', 20);
  await sandbox.createSnapshot();
  const refusal = new RegExp(`storage quota of project "${id}" is 30MiB.*stockade prune.*projects set ${id} --storage`);
  for (const store of [() => sandbox.createSnapshot(), () => Volume.create('data', sdk)])
    await expect(store()).rejects.toThrow(refusal);
  await prune({ targets: ['snapshots'] });
  await sandbox.createSnapshot();
  await set('1MiB');
  await expect(sandbox.pause()).rejects.toThrow('storage quota');
  expect(await set('none')).not.toContain(' of ');
  await sandbox.pause();
});

test("a storage quota counts a paused sandbox's disk as it is at each pause", async () => {
  const { create } = await newProject({ maxStorageBytes: 30 * MiB });
  const [growing, other] = [await create(), await create()];
  await growing.pause();
  await other.createSnapshot();
  await growing.connect();
  await fill(growing, 'big', 40);
  await growing.pause();
  await expect(other.pause()).rejects.toThrow('storage quota');
});
