import { readdirSync } from 'node:fs';
import { Sandbox } from 'e2b';
import { describe, expect, onTestFinished, test } from 'vitest';
import { auditOf, output, ownServer, sandboxOn, slotOf, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';
import { powerCycle, stored } from './support/state.ts';

const CONFIG = `
pools: [{ size: 1 }]
policies:
  wide: { network: [{ allow: wide.test }] }
  small: { limits: { disk: 32MiB, memory: 128MiB } }
`;

const MAKE = `set -e; mkdir -p /t/d /t/gone/deep; cd /t
echo a >file; ln file hard; ln -s file soft; ln -s /nowhere dangling; mkfifo pipe; echo x >gone/deep/x
chown 1234:4321 file; chmod 4751 file; chmod 1770 d; touch -d 2001-02-03 file; printf n >$'caf\\xe9'
python -c "import os; os.setxattr('file', 'user.k', b'v'); os.setxattr('d', 'user.e', b'')"
cp /bin/true capable; python -c "import os; os.setxattr('capable', 'security.capability', bytes.fromhex('0100000200040000' + '00' * 12))"
truncate -s 5G sparse; echo end >>sparse; rm /usr/bin/jq; rm -r /usr/share/doc; mkdir /usr/share/doc; echo only >/usr/share/doc/only`;
const CHANGE = 'set -e; cd /t; rm -r gone soft; mkdir gone; echo y >gone/y; echo more >>sparse; mv capable d/capable';
const LOOK = `cd /t; find . /usr/share/doc ! -type d -printf '%p %y %U:%G %m %n %s %b %T@ %l\\n' -o -printf '%p %U:%G %m\\n' | sort; [ file -ef hard ] && echo linked; ls /usr/bin/jq 2>&1
python -c "import os, glob; print([(p, n, os.getxattr(p, n)) for p in ['file', 'd'] + glob.glob('**/capable', recursive=True) for n in os.listxattr(p)])"`;
const asRoot = (sandbox, command) => output(sandbox, command, { user: 'root' });
const reaches = async (sandbox, host) => (await attempt(sandbox, `getent hosts ${host}`)).exitCode === 0;

describe.each(['direct', 'socket'])('with the worker reached %s', (seam) => {
  const server = useServer({ config: CONFIG, env: { STOCKADE_SEAM: seam } });
  const from = (snapshot, options) => sandboxOn(server, { template: snapshot.snapshotId, ...options });

  test('owners, modes, links, xattrs, holes and deletions survive snapshots, layers and forks', async () => {
    const source = await sandboxOn(server);
    await asRoot(source, MAKE);
    const first = await asRoot(source, LOOK);
    expect(first).toMatch(
      /\.\/file f 1234:4321 4751 2 .*\.\/sparse f 0:0 644 1 5368709124 8 .*linked.*No such.*user\.k.*security\.capability/s,
    );
    const child = await from(await source.createSnapshot());
    expect(await asRoot(child, LOOK)).toBe(first);
    await asRoot(child, CHANGE);
    const second = await asRoot(child, LOOK);
    expect(second).not.toContain('deep');
    const [fork] = await child.fork();
    onTestFinished(() => fork.kill());
    const grandchild = await from(await fork.createSnapshot(), { policy: 'default' });
    for (const copy of [fork, grandchild]) expect(await asRoot(copy, LOOK)).toBe(second);
    expect(await asRoot(source, LOOK)).toBe(first);
  });

  test('a reset brings the files back, under the same id, token and deadline', async () => {
    const sandbox = await sandboxOn(server, { envs: { V: 'kept' }, lifecycle: { onTimeout: 'pause' } });
    await sandbox.files.write('f', 'then');
    const { snapshotId } = await sandbox.createSnapshot();
    const { endAt } = await sandbox.getInfo();
    await output(sandbox, 'echo now >f; touch later');
    const running = await sandbox.commands.run('sleep 99', { background: true });
    const { body } = await server.api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/reset`, {
      body: { snapshot: snapshotId },
    });
    expect(body).toMatchObject({ id: sandbox.sandboxId, memoryKept: false });
    await expect(running.wait()).rejects.toThrow('was reset');
    expect(await output(sandbox, 'cat f; ls; echo $V; pgrep sleep; true')).toBe('thenf\nkept\n');
    expect((await sandbox.getInfo()).endAt).toEqual(endAt);
    await sandbox.pause({ keepMemory: false });
    await sandbox.connect();
    expect(await output(sandbox, 'ls')).toBe('f\n');
  });
});

describe('on one server', () => {
  const server = useServer({ config: CONFIG });
  const from = (snapshot, options) => sandboxOn(server, { template: snapshot.snapshotId, ...options });
  const keyFor = async (body) =>
    (await server.api('POST', '/stockade/v1/keys', { body: { name: 'k', role: 'runner', ...body } })).body.key;

  test('the source runs on, and a database that it is writing is whole in each copy', async () => {
    const source = await sandboxOn(server);
    await source.files.write(
      'w.py',
      `import sqlite3
db = sqlite3.connect('db'); db.execute('create table t (n, pad)')
while True: db.executemany('insert into t values (?, randomblob(3000))', [(1,), (-1,)]); db.commit()`,
    );
    const writer = await source.commands.run('python w.py', { background: true });
    await until(
      () => attempt(source, '[ $(stat -c %s db) -gt 100000 ]').then(({ exitCode }) => exitCode === 0),
      'rows',
    );
    const snapshots = await Promise.all([1, 2, 3].map(() => source.createSnapshot()));
    const check = `python -c "import sqlite3; db = sqlite3.connect('db'); print(*db.execute('pragma integrity_check'), *db.execute('select sum(n) from t'))"`;
    for (const snapshot of snapshots) expect(await output(await from(snapshot), check)).toBe("('ok',) (0,)\n");
    expect(await writer.kill()).toBe(true);
  });

  test("each fork has its own id, tokens, ids on the host and files, and the source's settings", async () => {
    const settings = {
      envs: { V: 'v' },
      metadata: { a: 'b' },
      network: { denyOut: ['0.0.0.0/0'], allowOut: ['ok.test'] },
    };
    const source = await sandboxOn(server, { ...settings, lifecycle: { onTimeout: 'pause' } });
    const forks = await source.fork({ count: 3 });
    onTestFinished(() => Promise.all(forks.map((fork) => fork.kill())));
    const all = [source, ...forks];
    for (const field of ['sandboxId', 'envdAccessToken', 'trafficAccessToken'])
      expect(new Set(all.map((one) => one[field])).size).toBe(4);
    expect(new Set(await Promise.all(all.map((one) => output(one, 'cat /proc/self/uid_map')))).size).toBe(4);
    const { metadata, network, lifecycle } = await source.getInfo();
    for (const one of all) {
      expect(await output(one, 'ls; touch mine; echo $V $E2B_SANDBOX_ID')).toBe(`v ${one.sandboxId}\n`);
      expect(await one.getInfo()).toMatchObject({ metadata, network, lifecycle });
      expect([await reaches(one, 'ok.test'), await reaches(one, 'no.test')]).toEqual([true, false]);
    }
    const headers = { 'E2b-Sandbox-Id': forks[0].sandboxId, 'X-Access-Token': source.envdAccessToken };
    expect((await server.api('GET', '/envs', { key: null, headers })).status).toBe(401);
    await source.kill();
    expect(await output(forks[0], 'ls')).toBe('mine\n');
  });

  test("a copy has its source's policy and network rules, and only if its key may have those", async () => {
    const apiKey = await keyFor({});
    const wide = await sandboxOn(server, { policy: 'wide' });
    const snapshot = await wide.createSnapshot();
    expect(await reaches(await from(snapshot), 'wide.test')).toBe(true);
    await expect(from(snapshot, { apiKey })).rejects.toThrow('may not use the policy "wide"');
    await expect(Sandbox.fork(wide.sandboxId, { ...server.sdk, apiKey })).rejects.toThrow(
      'may not use the policy "wide"',
    );
    expect(await reaches(await from(snapshot, { apiKey, policy: 'default' }), 'wide.test')).toBe(false);

    const narrowed = await sandboxOn(server, { policy: 'wide', allowInternetAccess: false });
    expect(await reaches(await from(await narrowed.createSnapshot(), { allowInternetAccess: true }), 'wide.test')).toBe(
      false,
    );
    const strict = await from(await (await sandboxOn(server, { policy: 'strict' })).createSnapshot());
    expect((await attempt(strict, 'touch /code/x')).stderr).toContain('Read-only');
  });

  test('another project cannot see, use or delete a snapshot', async () => {
    const theirs = { ...server.sdk, apiKey: await keyFor({ project: 'other' }) };
    const source = await sandboxOn(server);
    const { templateId } = await (await from(await source.createSnapshot({ name: 'private' }))).getInfo();
    for (const id of ['private', 'default/private:default', templateId]) {
      await expect(Sandbox.create(id, theirs)).rejects.toThrow('not found');
      expect(await Sandbox.deleteSnapshot(id, theirs)).toBe(false);
    }
    expect(await Sandbox.listSnapshots(theirs).nextItems()).toEqual([]);
    await expect(Sandbox.createSnapshot(source.sandboxId, theirs)).rejects.toThrow('not found');
  });

  test('a name gets new versions and tags, lists are paged, and one that is in use is not deleted', async () => {
    const source = await sandboxOn(server);
    const take = (text, name) => source.files.write('f', text).then(() => source.createSnapshot({ name }));
    expect(await take('1', 'Work')).toEqual({ snapshotId: 'default/work:default', names: ['default/work:default'] });
    const old = await from({ snapshotId: 'work' });
    await take('2', 'work:two');
    await take('3', 'work');
    const copies = [old, await from({ snapshotId: 'work:two' }), await from({ snapshotId: 'work' })];
    expect(await Promise.all(copies.map((copy) => copy.files.read('f')))).toEqual(['1', '2', '3']);
    const pages = source.listSnapshots({ limit: 1 });
    const ids = [...(await pages.nextItems()), ...(await pages.nextItems())].map(({ snapshotId }) => snapshotId);
    expect([ids, pages.hasNext]).toEqual([['default/work:default', 'default/work:two'], false]);
    expect((await server.cli(['snapshots', 'rm', 'work:two'])).stderr).toContain(`in use by ${copies[1].sandboxId}`);
    for (const name of ['base', '../x', 'a b', 'x:y:z'])
      await expect(source.createSnapshot({ name })).rejects.toThrow(/^400/);
  });

  test('a frozen sandbox is copied only by an admin, and a paused one is not forked', async () => {
    const runner = { ...server.sdk, apiKey: await keyFor({}) };
    const sandbox = await sandboxOn(server);
    const path = `/stockade/v1/sandboxes/${sandbox.sandboxId}`;
    await sandbox.files.write('evidence', 'e');
    await server.api('POST', `${path}/freeze`);
    await expect(Sandbox.createSnapshot(sandbox.sandboxId, runner)).rejects.toThrow('was frozen');
    await expect(sandbox.fork()).rejects.toThrow('was frozen');
    expect((await server.api('POST', `${path}/reset`, { body: { snapshot: 'base' } })).status).toBe(403);
    expect(await (await from(await sandbox.createSnapshot())).files.read('evidence')).toBe('e');
    await server.api('POST', `${path}/thaw`);
    await sandbox.pause({ keepMemory: false });
    await expect(sandbox.fork()).rejects.toThrow(/409.*paused/);
    expect(await (await from(await sandbox.createSnapshot())).files.read('evidence')).toBe('e');
  });

  test('a full disk can be copied, and the copy has a whole disk of its own', async () => {
    const source = await sandboxOn(server, { policy: 'small' });
    expect((await attempt(source, 'cat /dev/zero >big')).stderr).toContain('No space');
    const copy = await from(await source.createSnapshot());
    expect(await output(copy, 'head -c 10M /dev/zero >more; wc -c <big')).toBe(await output(source, 'wc -c <big'));
  });

  test.each(['mkfifo /etc/passwd', 'ln -s /dev/ptmx /etc/passwd'])(
    'after "%s", a copy is refused at once',
    async (command) => {
      const source = await sandboxOn(server);
      await asRoot(source, `rm /etc/passwd; ${command}`);
      await expect(from(await source.createSnapshot())).rejects.toThrow('must be ordinary files');
    },
  );

  test('a link in place of a mount point leads nowhere on the host', async () => {
    const source = await sandboxOn(server);
    await asRoot(source, 'rm -r /var/tmp; ln -s /etc /var/tmp');
    await expect(from(await source.createSnapshot(), { policy: 'strict' })).rejects.toThrow('/var/tmp is a link');
  });

  test('the CLI makes, forks, resets and deletes, and says that memory was not kept', async () => {
    const sandbox = await sandboxOn(server);
    const { sandboxId: id } = sandbox;
    const made = await server.cli(['snapshots', 'create', id, 'by-cli']);
    expect(made).toMatchObject({ stdout: 'by-cli\n', stderr: expect.stringContaining('memory was not kept') });
    expect((await server.cli(['snapshots', 'ls'])).stdout).toMatch(new RegExp(`by-cli +${id} +default +files`));
    const forks = JSON.parse((await server.cli(['fork', '-n', '2', '--json', id])).stdout);
    expect(forks).toMatchObject({
      memoryKept: false,
      sandboxes: [{ state: 'running' }, { state: 'running' }],
      errors: [],
    });
    await sandbox.files.write('later', '');
    expect((await server.cli(['reset', id, 'by-cli'])).stderr).toContain('memory was not kept');
    expect(await sandbox.files.exists('later')).toBe(false);
    await server.cli(['kill', id, ...forks.sandboxes.map((fork) => fork.id)]);
    expect((await server.cli(['snapshots', 'rm', 'by-cli'])).stdout).toBe('by-cli\n');
    expect((await auditOf(server, 'type=template.delete')).map(({ message }) => message)).toContain(
      'Deleting a version of by-cli',
    );
  });
});

test('a pool follows its snapshot to a new version and across a reboot, and goes with it', async () => {
  const server = await ownServer({ config: 'pools: []' });
  const pools = async () => (await server.api('GET', '/stockade/v1/server')).body.pools;
  const source = await server.create();
  const take = (text) => source.files.write('f', text).then(() => source.createSnapshot({ name: 'warm' }));
  await take('old');
  const { body: runner } = await server.api('POST', '/stockade/v1/keys', { body: { name: 'k', role: 'runner' } });
  expect(
    (await server.api('PUT', '/stockade/v1/pools', { key: runner.key, body: { template: 'warm', size: 2 } })).status,
  ).toBe(403);
  expect((await server.cli(['pools', 'set', 'warm', '2'])).stdout).toMatch(/warm +default +2/);
  await server.poolsFull();
  await take('new');
  await powerCycle(server);
  await server.poolsFull();
  expect(await pools()).toEqual([{ project: 'default', template: 'warm', policy: 'default', size: 2, ready: 2 }]);

  const warm = readdirSync(`${server.runDir}/slots`);
  const copy = await server.create({ template: 'warm' });
  expect([await copy.files.read('f'), warm.includes(await slotOf(copy))]).toEqual(['new', true]);
  expect(stored(server)).toEqual({ layers: 1 });
  await copy.kill();
  await server.cli(['snapshots', 'rm', 'warm']);
  expect([await pools(), stored(server)]).toEqual([[], {}]);
});

test('a chain of snapshots goes on past the limit on layers, and leaves nothing when it is deleted', async () => {
  const server = await ownServer({ config: 'pools: []' });
  let sandbox = await server.create();
  for (let step = 1; step <= 125; step++) {
    await output(sandbox, `echo ${step} >>log; rm -f f${step - 1}; touch f${step}`);
    const [next] = await sandbox.fork();
    await sandbox.kill();
    sandbox = next;
  }
  expect(await output(sandbox, 'wc -l <log; ls')).toBe('125\nf125\nlog\n');
  expect(stored(server).layers).toBeLessThan(50);
  await sandbox.kill();
  expect(stored(server)).toEqual({});
}, 180_000);
