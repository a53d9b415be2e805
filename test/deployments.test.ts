import { execFileSync } from 'node:child_process';
import { describe, expect, onTestFinished, test } from 'vitest';
import { sha256 } from '../src/core/ids.ts';
import { APP, App, appOn, reconfigure, sandboxCount } from './support/deployments.ts';
import { auditOf, sandboxOn, useServer } from './support/fixtures.ts';
import { until } from './support/server.ts';
import { clientOf, newKey, sh } from './support/sessions.ts';
import { stored } from './support/state.ts';

const configWith = (fickle) => `
pools: []
policies:
  guarded: { deploy: ask }
  silent: {}
  fickle: { deploy: ${fickle} }
  brief: { deploy: allow, limits: { lifetime: 1s } }
  kernel: { deploy: allow, tier: gvisor, volumes: [{ allow: "*", access: writable }] }
`;
const server = useServer({ config: configWith('allow') });
const admin = (method, path, body) => server.api(method, `/stockade/v1${path}`, { body });
const untilSandboxes = (count) => until(async () => (await sandboxCount(server)) === count, `${count} sandboxes`);
const held = () => until(async () => (await admin('GET', '/approvals')).body[0], 'an approval');

async function volume(name) {
  const { body } = await admin('POST', '/volumes', { name, sizeBytes: 2 ** 26 });
  onTestFinished(() => admin('DELETE', `/volumes/${body.id}`));
  return [{ name, path: '/data' }];
}

describe('a swap', () => {
  test('under load, an update, a rollback and a restart fail no request, and each client sees them in order', async () => {
    const app = await appOn(server, 'busy');
    const load = app.load();
    await load.untilAllGet('1');
    for (const [change, V] of [
      [() => app.deploy('2'), '2'],
      [() => app.api.rollback('busy'), '1'],
      [() => app.api.restart('busy'), '1'],
    ]) {
      await change();
      expect(await app.ask()).toBe(V);
      await load.untilAllGet(V);
    }
    expect(await load.stop()).toEqual(Array(4).fill(['1', '2', '1']));
    const { versions, restarts } = await app.status();
    expect(versions.map(({ number, current }) => `${number} ${current}`)).toEqual(['2 false', '1 true']);
    expect(restarts).toBe(0);
    const types = (await auditOf(server, 'type=deployment')).map(({ type }) => type.split('.')[1]);
    expect(types.join(' ')).toBe('deploy switch deploy switch rollback switch restart switch');
  });

  test('the old version finishes its open request, and only then gets SIGTERM, or is cut at its limit', async () => {
    const app = await appOn(server, 'slow');
    const patient = await app.hold('1');
    await app.deploy('2', { drainMs: 100 });
    expect(await app.ask()).toBe('2');
    const endless = await app.hold('2');
    expect(await app.log()).not.toContain('term 1');
    expect(await patient.finish()).toBe('1');
    await app.untilLogged('term 1');
    await app.deploy('3');
    expect(await endless.reply).toMatch(/^(502|failed)/);
    await app.untilLogged('term 2');
    await untilSandboxes(1);
  });

  test('a server under a shell, which goes at once, still gets its time after SIGTERM', async () => {
    const tidy = `trap 'sleep 0.5; echo tidied > /data/file; exit' TERM; "$@" & wait`;
    const command = ['sh', '-c', 'sh -c "$@"; true', 'sh', tidy, 'sh', ...APP];
    const app = await appOn(server, 'wrapped', { command, volumes: await volume('tidy') });
    await app.deploy('2', { command: APP });
    await untilSandboxes(1);
    expect(await app.ask('/sh', 'cat /data/file')).toBe('tidied\n');
  });

  test('a version that does not get healthy is refused with its last output, and the old one serves on', async () => {
    const app = await appOn(server, 'sound');
    const refusal = (order) => app.deploy('bad', order).catch(({ message }) => message);
    expect(await refusal({ command: sh('echo no $V >&2; exit 7') })).toMatch(/exited with 7\nIts last output:\nno bad/);
    expect(await refusal({ command: ['no-such-program'] })).toMatch(/could not be started.*no-such-program/);
    const health = { startTimeoutMs: 100 };
    expect(await refusal({ command: ['sleep', '60'], health })).toMatch(/not healthy within 100ms: .* port 3000/);
    const ill = () => refusal({ health: { path: '/ill', startTimeoutMs: (health.startTimeoutMs *= 3) } });
    await expect.poll(ill, { timeout: 60_000 }).toContain('GET /ill gave 500');
    expect(await app.ask()).toBe('1');
    expect(await app.status()).toMatchObject({ sandbox: app.first.sandbox, versions: [{ number: 1 }] });
    expect(await sandboxCount(server)).toBe(1);
    expect(JSON.stringify(await auditOf(server, 'type=deployment.fail'))).not.toContain('no bad');
    await expect(new App(server, 'never').deploy('1', { command: ['false'], port: 1 })).rejects.toThrow('exited');
    expect((await app.api.list()).map(({ name }) => name)).toEqual(['sound']);
  });

  test('deploys at the same time each get a number, the last serves, and ten versions are kept', async () => {
    const app = await appOn(server, 'raced');
    const made = await Promise.all(Array.from({ length: 10 }, (_, index) => app.deploy(`at ${index}`)));
    const numbers = made.map(({ version }) => version.number);
    expect(numbers.toSorted((a, b) => a - b)).toEqual([2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    expect(await app.ask()).toBe(`at ${numbers.indexOf(11)}`);
    await expect(app.api.rollback('raced', 1)).rejects.toThrow('It keeps 2, 3,');
    await untilSandboxes(1);
  });

  test('a rollback goes to the version that this one replaced, and not to one that was given up before', async () => {
    const app = await appOn(server, 'undone');
    for (const V of ['bad', 'worse']) {
      await app.deploy(V);
      await app.api.rollback('undone');
      expect(await app.ask()).toBe('1');
    }
  });

  test('a removal cancels a deploy that is under way', async () => {
    const app = await appOn(server, 'doomed');
    const deploying = app.deploy('2', { command: ['sleep', '60'] }).catch(({ message }) => message);
    await app.untilLogged('Starting version 2');
    await app.api.remove('doomed');
    expect(await deploying).toContain('was removed');
    expect(await app.ask()).toMatch(/^404/);
    expect(await sandboxCount(server)).toBe(0);
  });
});

describe('a version', () => {
  test("has its source's files as they were, outlives it and a prune, and is released on removal", async () => {
    const source = await sandboxOn(server, { envs: { FROM: 'the source' } });
    await source.files.write('page', 'as deployed');
    const app = await appOn(server, 'copied', { sandbox: source.sandboxId, env: { KEY: 'sesame-7' } });
    await source.files.write('page', 'changed');
    const { snapshotId } = await source.createSnapshot();
    await source.kill();
    await app.deploy('2', { template: snapshotId, env: { KEY: null } });
    await admin('POST', '/storage/prune', { targets: ['snapshots', 'paused', 'unused'], olderThanMs: 1 });
    expect((await server.api('GET', '/snapshots')).body).toEqual([]);
    await app.api.restart('copied');
    expect(await app.ask('/sh', 'cat page; echo , $FROM, $KEY')).toBe('changed, the source,\n');
    await app.api.rollback('copied');
    expect(await app.ask('/sh', 'cat page; echo , $FROM, $KEY')).toBe('as deployed, the source, sesame-7\n');
    expect(JSON.stringify([await app.status(), await auditOf(server)])).not.toContain('sesame-7');
    expect(stored(server).layers).toBe(2);
    await app.api.remove('copied');
    expect(stored(server)).toEqual({});
  });

  test('cannot be changed through its sandbox, nor seen by another project', async () => {
    const app = await appOn(server, 'sealed', { policy: 'open' });
    const { sandbox } = app.first;
    expect((await server.api('GET', `/sandboxes/${sandbox}`)).body.message).toContain('belongs to the deployment');
    expect((await server.api('GET', '/v2/sandboxes')).body).toEqual([]);
    const headers = { 'E2b-Sandbox-Id': sandbox, 'E2b-Sandbox-Port': '3000' };
    expect((await server.api('GET', '/', { headers, key: null })).body.message).toContain('not found');
    await admin('PUT', '/projects/other', {});
    const { deployments } = clientOf(server, (await newKey(server, { project: 'other' })).key);
    expect(await deployments.list()).toEqual([]);
    await expect(deployments.remove('sealed')).rejects.toThrow('not found');
    const { key } = await newKey(server);
    const runners = clientOf(server, key).deployments;
    for (const attempt of [
      () => app.deploy('2', { policy: 'default' }, { key }),
      () => runners.token('sealed', { rotate: true }),
      () => runners.remove('sealed'),
    ])
      await expect(attempt()).rejects.toThrow('which this key may not use');
  });

  test("can be followed by another from a runner whose policy is the project's default", async () => {
    const { key } = await newKey(server);
    await admin('PUT', '/projects/default', { defaultPolicy: 'fickle' });
    onTestFinished(() => admin('PUT', '/projects/default', { defaultPolicy: null }));
    const app = await appOn(server, 'usual', {}, { key });
    expect((await app.deploy('2', {}, { key })).version).toMatchObject({ number: 2, policy: 'fickle' });
  });

  test('counts against the quota, and with no room for two the old one serves on', async () => {
    const app = await appOn(server, 'counted');
    await admin('PUT', '/projects/default', { maxSandboxes: 1 });
    onTestFinished(() => admin('PUT', '/projects/default', { maxSandboxes: null }));
    await expect(app.deploy('2')).rejects.toThrow(/quota/);
    expect(await app.ask()).toBe('1');
  });
});

describe('supervision', () => {
  test('after a crash requests wait for a new sandbox, which has the volumes and not what was written elsewhere', async () => {
    const app = await appOn(server, 'crashy', { volumes: await volume('kept') });
    await app.ask('/sh', 'echo kept > /data/file; echo lost > file');
    await app.ask('/crash');
    await app.untilLogged('exited with 3. Restarting');
    expect(await app.ask('/sh', 'cat /data/file file 2>/dev/null')).toBe('kept\n');
    expect(await app.status()).toMatchObject({ state: 'running', restarts: 1 });
    await expect.poll(() => app.output(), { timeout: 20_000 }).toBe('up 1\ncrashing\nup 1\n');
  });

  test('one that keeps failing backs off and says why, and a new version mends it', async () => {
    const command = ['sh', '-c', 'test ! -e /data/broken && exec "$@"', 'sh', ...APP];
    const app = await appOn(server, 'broken', { command, volumes: await volume('state') });
    await app.ask('/sh', 'touch /data/broken');
    await app.ask('/crash');
    await app.untilLogged('Restarting broken in 1s');
    expect(await app.status()).toMatchObject({
      state: 'restarting',
      problem: expect.stringContaining('exited with 1'),
    });
    const waiting = app.ask();
    await app.deploy('2', { command: APP });
    expect(await waiting).toBe('2');
    await untilSandboxes(1);
  });

  test('one that hangs fails its health checks, and is restarted', async () => {
    const app = await appOn(server, 'hung', { health: { path: '/', intervalMs: 100 } });
    await app.ask('/hang');
    await app.untilLogged('failed 3 health checks in a row');
    expect(await app.ask()).toBe('1');
  });

  test('it pauses despite its health checks, which are not recorded, wakes on a request, and has no lifetime', async () => {
    const app = await appOn(server, 'sleepy', { policy: 'brief', idleMs: 400, health: { path: '/', intervalMs: 100 } });
    const boot = await app.ask('/boot');
    const open = await app.hold('1');
    const entries = () => auditOf(server, `sandbox=${app.first.sandbox}`);
    const before = await entries();
    await until(() => Date.now() > Date.parse(app.first.createdAt) + 1600, 'the end of the lifetime');
    expect(await entries()).toEqual(before);
    expect(await open.finish()).toBe('1');
    await app.untilState('idle');
    expect(await Promise.all([app.ask('/boot'), app.ask('/boot')])).toEqual([boot, boot]);
    await app.ask('/say', 'awake');
    await app.untilLogged('awake');
    expect(await app.untilState('idle')).toMatchObject({ restarts: 0, sandbox: app.first.sandbox });
    expect((await app.log()).match(/up 1/g)).toHaveLength(1);
  });

  test('under gVisor it wakes from disk, and a writable volume is handed over with no failed request', async () => {
    const app = await appOn(server, 'visor', { policy: 'kernel', volumes: await volume('sole') });
    await app.ask('/sh', 'echo kept > /data/file');
    await expect(app.deploy('bad', { command: ['false'] })).rejects.toThrow('exited with 1');
    const load = app.load();
    await load.untilAllGet('1');
    const { sandbox } = await app.deploy('2', { idleMs: 200 });
    const boot = await app.ask('/boot');
    await load.untilAllGet('2');
    expect(await load.stop()).toEqual(Array(4).fill(['1', '2']));
    const isStored = async () => (await auditOf(server, `type=memory.store&sandbox=${sandbox}`)).length;
    await until(isStored, 'its memory to be on disk', 60_000);
    expect(await Promise.all([app.ask('/boot'), app.ask('/sh', 'cat /data/file')])).toEqual([boot, 'kept\n']);
  });

  test('neither a request nor a runner undoes a freeze', async () => {
    const { key } = await newKey(server);
    const app = await appOn(server, 'frozen', { idleMs: 100 }, { key });
    await app.untilState('idle');
    await admin('POST', `/sandboxes/${app.first.sandbox}/freeze`);
    expect(await app.ask()).toMatch(/^503.*is frozen/);
    const { deployments } = clientOf(server, key);
    const attempts = [deployments.restart('frozen'), deployments.remove('frozen'), app.deploy('2', {}, { key })];
    await Promise.all(attempts.map((attempt) => expect(attempt).rejects.toThrow('This needs an admin key')));
    await admin('POST', `/sandboxes/${app.first.sandbox}/thaw`);
    expect(await app.ask()).toBe('1');
  });

  test("a revoked key's deployment gets no new sandbox until another key restarts it", async () => {
    const { key, id } = await newKey(server);
    const app = await appOn(server, 'orphan', {}, { key });
    await admin('DELETE', `/keys/${id}`);
    await app.ask('/crash');
    await app.untilLogged('has been revoked');
    await app.api.restart('orphan');
    expect(await app.ask()).toBe('1');
  });
});

describe('a policy', () => {
  test('that is silent refuses a deploy, and one that no longer allows it stops it', async () => {
    await expect(appOn(server, 'refused', { policy: 'silent' })).rejects.toThrow('deploy: allow');
    const app = await appOn(server, 'fickle', { policy: 'fickle' });
    await reconfigure(server, configWith('deny'));
    expect(await app.ask()).toMatch(/^503.*is stopped/);
    await untilSandboxes(0);
    await expect(app.api.restart('fickle')).rejects.toThrow('deploy: allow');
    await reconfigure(server, configWith('allow'));
    expect(await app.ask()).toBe('1');
  });

  test('that asks holds each change of the code, and what runs is what was shown', async () => {
    const source = await sandboxOn(server, { policy: 'guarded' });
    await source.files.write('page', 'as shown');
    const deploying = appOn(server, 'asked', { sandbox: source.sandboxId, env: { KEY: 'sesame-8' } });
    const { id, digest } = await held();
    const { body } = await admin('GET', `/approvals/${id}`);
    expect(JSON.parse(body.arguments)).toMatchObject({ command: APP, port: 3000, user: 'user', policy: 'guarded' });
    expect(JSON.parse(body.arguments).files.changed).toContain(
      `/home/user/page: 8 bytes, sha256 ${sha256('as shown').slice(0, 32)}…`,
    );
    expect(body.arguments).not.toContain('sesame-8');
    await source.files.write('page', 'swapped');
    await source.kill();
    expect(await sandboxCount(server)).toBe(0);
    await clientOf(server).approvals.approve(id, { digest });
    const app = await deploying;
    expect(await app.ask('/sh', 'cat page')).toBe('as shown');
    await app.api.restart('asked');
    for (const change of [() => app.deploy('2', { policy: 'default' }), () => app.api.rollback('asked', 1)]) {
      const outcome = change().catch(({ message }) => message);
      await clientOf(server).approvals.deny((await held()).id);
      expect(await outcome).toContain('was not approved');
    }
    const hangUp = new AbortController();
    app.deploy('2', {}, { signal: hangUp.signal }).catch(() => {});
    await held();
    hangUp.abort();
    await until(async () => (await admin('GET', '/approvals')).body.length === 0, 'the question to be withdrawn');
    expect(await app.ask()).toBe('1');
  });

  test('that asks lets no runner take the address by removing it, nor read its variables in a build', async () => {
    const { key } = await newKey(server, { policies: ['guarded', 'default'] });
    const { deployments } = clientOf(server, key);
    const deploying = appOn(server, 'prized', { env: { KEY: 'sesame-6' } }, { key });
    const { id, digest } = await held();
    await clientOf(server).approvals.approve(id, { digest });
    const app = await deploying;
    const upload = await deployments.upload(execFileSync('tar', ['-cC', import.meta.dirname, 'support/mcp.ts']));
    const order = { policy: 'default', directory: { upload, build: 'echo "[$KEY] [$V]"; false' } };
    await expect.soft(app.deploy('2', order, { key })).rejects.toThrow('[] [2]');
    await expect(deployments.remove('prized')).rejects.toThrow('This needs an admin key');
  });
});
