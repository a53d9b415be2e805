import { execFileSync } from 'node:child_process';
import { chownSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import Database from 'better-sqlite3';
import { afterAll, afterEach, describe, expect, onTestFinished, test } from 'vitest';
import {
  archive,
  CHANGE_FILES,
  deleteSnapshot,
  isCold,
  LOOK_AT_FILES,
  MAKE_FILES,
  outputFrom,
  sandboxWith,
  snapshotOf,
} from './support/archive.ts';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { S3Mock, s3Error } from './support/s3.ts';
import { scratchDirectory } from './support/scratch.ts';
import { filesHolding, keyOf, newValue } from './support/secrets.ts';
import { until } from './support/server.ts';
import { stored } from './support/state.ts';

const CONFIG = 'pools: []\npolicies: { brief: { retention: { coldAfter: 1s } } }\n';
const LARGE = 'head -c 20M /dev/urandom >/large; sha256sum /large >/sum';

function sealedKeys(server) {
  const db = new Database(`${server.stateDir}/stockade.db`, { readonly: true });
  const keys = db.prepare('select sealed_key from cold_copies where sealed_key is not null').pluck().all();
  db.close();
  return keys;
}

function useSnapshotsOf(server) {
  afterEach(async () => {
    for (const { id } of (await server.api('GET', '/stockade/v1/snapshots')).body)
      await deleteSnapshot(server, encodeURIComponent(id));
    expect(stored(server)).toEqual({});
  });
}

describe('in a directory', () => {
  const server = useServer({ config: CONFIG });
  useSnapshotsOf(server);
  const objects = (dir = `${server.stateDir}/cold`) =>
    readdirSync(dir, { recursive: true })
      .map((name) => `${dir}/${name}`)
      .filter((path) => statSync(path).isFile())
      .sort();
  const reload = (config) => {
    writeFileSync(server.configPath, CONFIG + config);
    return server.cli(['reload']);
  };

  test('a cold snapshot frees the layers that only it uses, and comes back as it was', async () => {
    await snapshotOf(server, 'parent', MAKE_FILES);
    await snapshotOf(server, 'child', CHANGE_FILES, { template: 'parent' });
    const expected = await outputFrom(server, 'child', LOOK_AT_FILES);
    expect(expected).toMatch(/'file' regular file 1234:4321 4751 2 .*2147483652 8 .*gone\/y.*No such/s);
    expect((await server.cli(['snapshots', 'archive', 'child'])).stdout).toMatch(/^child is in cold storage/);
    expect(stored(server)).toEqual({ layers: 1 });
    await archive(server, 'parent');
    expect(stored(server)).toEqual({});
    await server.signal('SIGKILL');
    await server.start();
    const looks = ['child', 'child', 'parent'].map((name) => outputFrom(server, name, LOOK_AT_FILES));
    expect(await Promise.all(looks)).toEqual([expected, expected, expect.stringContaining('gone/x')]);
    expect(stored(server)).toEqual({ layers: 2 });
    expect(await isCold(server, 'child')).toBe(false);
    expect(await auditOf(server, 'type=snapshot.archive')).toHaveLength(2);
    expect(await auditOf(server, 'type=snapshot.fetch')).toHaveLength(2);
  });

  test('one that is unused for coldAfter goes by itself, and a reset fetches it', async () => {
    await snapshotOf(server, 'stays', 'true');
    await snapshotOf(server, 'goes', 'echo then >/f', { policy: 'brief' });
    await until(() => isCold(server, 'goes'), 'the snapshot to go cold');
    expect(await isCold(server, 'stays')).toBe(false);
    const sandbox = await sandboxWith(server, 'echo now >/f', { policy: 'brief' });
    await server.api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/reset`, { body: { snapshot: 'goes' } });
    expect(await output(sandbox, 'cat /f')).toBe('then\n');
    await sandbox.kill();
  });

  test('an object that is cut, swapped or missing is refused, and makes no layer', async () => {
    await snapshotOf(server, 'lower', 'head -c 3M /dev/urandom >/a');
    await snapshotOf(server, 'upper', 'echo b >/b', { template: 'lower' });
    await deleteSnapshot(server, 'lower');
    await archive(server, 'upper');
    const [first, second] = objects();
    const whole = readFileSync(first);
    const harms = [
      [() => writeFileSync(first, whole.subarray(0, -1)), 'it is cut short'],
      [() => writeFileSync(first, readFileSync(second)), 'belongs elsewhere'],
      [() => rmSync(first), 'has no object'],
    ];
    for (const [harm, message] of harms) {
      harm();
      await expect(server.create({ template: 'upper' })).rejects.toThrow(message);
      expect(stored(server)).toEqual({});
    }
    writeFileSync(first, whole);
    expect(await outputFrom(server, 'upper', 'cat /b')).toBe('b\n');
    // The copy that it has kept is not trusted.
    writeFileSync(second, 'ruined');
    await archive(server, 'upper');
    expect(await outputFrom(server, 'upper', 'cat /b')).toBe('b\n');
  });

  test("only a project's own snapshots can be sent", async () => {
    await snapshotOf(server, 'mine', 'true');
    expect((await archive(server, 'mine', await keyOf(server, { project: 'other' }))).status).toBe(404);
    expect((await archive(server, 'mine', await keyOf(server, { role: 'approver' }))).status).toBe(403);
    expect((await archive(server, 'base')).body.message).toContain('only snapshots go');
    expect(await isCold(server, 'mine')).toBe(false);
  });

  test('a quota bounds copies of shared layers, and lets a snapshot that fitted come back', async () => {
    const apiKey = await keyOf(server, { project: 'small' });
    await snapshotOf(server, 'lower', LARGE, { apiKey });
    await snapshotOf(server, 'upper', 'true', { apiKey, template: 'lower' });
    expect((await server.cli(['projects', 'set', 'small', '--storage', '35MiB'])).status).toBe(0);
    expect((await archive(server, 'upper', apiKey)).body.message).toContain('The storage quota');
    await deleteSnapshot(server, 'upper', apiKey);
    expect((await archive(server, 'lower', apiKey)).status).toBe(200);
    expect(await outputFrom(server, 'lower', 'sha256sum -c /sum', { apiKey })).toBe('/large: OK\n');
    await deleteSnapshot(server, 'lower', apiKey);
  });

  test('a directory that is out of reach or full leaves the snapshot warm', async () => {
    const dir = scratchDirectory();
    await snapshotOf(server, 'large', LARGE);
    await reload(`coldStorage: { directory: ${dir} }`);
    expect((await archive(server, 'large')).body.message).toMatch(/Cannot use .* \(EACCES\).* can reach and write/);
    const { uid, gid } = statSync(server.stateDir);
    const inServer = (...command) => execFileSync('nsenter', ['-m', '-t', String(server.process.pid), ...command]);
    inServer('mount', '-t', 'tmpfs', '-o', `size=4m,uid=${uid},gid=${gid}`, 'none', dir);
    expect((await archive(server, 'large')).body).toMatchObject({
      code: 507,
      message: expect.stringContaining('is full'),
    });
    expect(await isCold(server, 'large')).toBe(false);
    await until(() => inServer('find', dir, '-type', 'f').length === 0, 'the half object to go');
    inServer('umount', dir);
    chownSync(dir, uid, gid);
    expect((await archive(server, 'large')).status).toBe(200);
    expect(objects(dir)).toHaveLength(1);
    await reload('');
    await expect(server.create({ template: 'large' })).rejects.toThrow(
      `${dir}, which the server's config does not name`,
    );
    await reload(`coldStorage: { directory: ${dir} }`);
    expect(await outputFrom(server, 'large', 'sha256sum -c /sum')).toBe('/large: OK\n');
    await deleteSnapshot(server, 'large');
    expect(objects(dir)).toEqual([]);
  });
});

const s3 = await S3Mock.start();
afterAll(() => s3.close());

describe('in S3', () => {
  const server = useServer({ config: CONFIG + s3.config, env: s3.env });
  useSnapshotsOf(server);
  const isEmpty = () => s3.objects.size + s3.uploads.size === 0;
  function interfere(how) {
    s3.interfere = how;
    onTestFinished(() => interfereNoMore());
  }
  const interfereNoMore = () => void (s3.interfere = () => undefined);

  /** Starts `work`, and resolves when it is stuck in a request that matches. */
  function stalledIn(pattern, work) {
    return new Promise((stalled) => {
      interfere(({ method, url, headers }) => {
        if (pattern.test(`${method} ${url} ${headers.range}`)) return new Promise(() => stalled({ outcome }));
      });
      const outcome = work().catch((error) => error);
    });
  }

  async function crashIn(pattern, work) {
    await stalledIn(pattern, work);
    await server.signal('SIGKILL');
    interfereNoMore();
    await server.start();
  }

  test('deleting destroys the key though the store is down, and removes the objects when it is back', async () => {
    const marker = newValue();
    const sandbox = await sandboxOn(server, { template: 'minimal' });
    await sandbox.files.write('marker', marker);
    await sandbox.createSnapshot({ name: 'secret' });
    await sandbox.kill();
    await archive(server, 'secret');
    const [key] = sealedKeys(server);
    expect(filesHolding(server.stateDir, key)).not.toEqual([]);
    expect([...s3.objects.values()].map((object) => object.includes(marker))).toEqual([false]);
    interfere(() => s3Error(403, 'AccessDenied'));
    expect((await deleteSnapshot(server, 'secret')).status).toBe(204);
    expect(filesHolding(server.stateDir, key, marker, s3.secretAccessKey, s3.accessKeyId)).toEqual([]);
    expect(server.log).toMatch(/were not removed from cold storage, and will be tried again.*AccessDenied/);
    await server.signal('SIGKILL');
    interfereNoMore();
    expect(isEmpty()).toBe(false);
    await server.start();
    await until(isEmpty, 'the objects to go');
  });

  test('kill -9 while it goes or comes leaves it warm or cold, and nothing else in the store', async () => {
    await snapshotOf(server, 'large', LARGE);
    for (const step of [/partNumber=2/, /GET .* bytes=0/]) {
      await crashIn(step, () => archive(server, 'large'));
      expect(await isCold(server, 'large')).toBe(false);
      await until(isEmpty, 'what was uploaded to go');
    }
    await archive(server, 'large');
    await crashIn(/bytes=16777216/, () => server.create({ template: 'large' }));
    expect(await isCold(server, 'large')).toBe(true);
    expect(stored(server)).toEqual({});
    expect(await outputFrom(server, 'large', 'sha256sum -c /sum')).toBe('/large: OK\n');
    s3.requests = [];
    await archive(server, 'large');
    expect(s3.requests.filter((request) => !request.startsWith('GET'))).toEqual([]);
  });

  test('a store that loses what it takes is found out before the layers are freed', async () => {
    await snapshotOf(server, 'small', 'true');
    interfere(({ method }) => (method === 'PUT' ? [200] : undefined));
    expect((await archive(server, 'small')).body.message).toContain('has no object');
    expect(stored(server)).toEqual({ layers: 1 });
  });

  test('one that is deleted on its way leaves nothing', async () => {
    await snapshotOf(server, 'large', LARGE);
    const { outcome } = await stalledIn(/partNumber=2/, () => archive(server, 'large'));
    await deleteSnapshot(server, 'large');
    expect((await outcome).body.message).toContain('has been deleted');
    expect([isEmpty(), sealedKeys(server)]).toEqual([true, []]);
  });

  test('a key whose snapshot a crash has left deleted is destroyed at the next start', async () => {
    await snapshotOf(server, 'small', 'true');
    await archive(server, 'small');
    await server.signal('SIGKILL');
    new Database(`${server.stateDir}/stockade.db`).exec('delete from templates').close();
    await server.start();
    expect(sealedKeys(server)).toEqual([]);
    await until(isEmpty, 'the objects to go');
  });
});
