import { createHash, randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { AuthenticationError, Sandbox, Volume, VolumeNotFoundError, VolumePathNotFoundError } from 'e2b';
import { describe, expect, onTestFinished, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { scratchDirectory } from './support/scratch.ts';
import { run, until } from './support/server.ts';
import { content, pointAt, sdkOfKey, volumeOn } from './support/volumes.ts';

const MiB = 2 ** 20;
const server = useServer({
  config: `pools: []
volumes: { size: 256MiB, maxSize: 1GiB, maxPerProject: 10 }
policies:
  reader: { volumes: [{ allow: "shared-*" }] }`,
});

const pathsOf = (entries) => entries.map(({ path }) => path);
const listVolumes = async () => (await server.api('GET', '/stockade/v1/volumes')).body;

/** An upload that has sent a first piece, and ends when it is told to. */
function heldUpload(volume, path, options) {
  let controller;
  const body = new ReadableStream({ start: (given) => (controller = given).enqueue(randomBytes(MiB)) });
  const done = volume.writeFile(path, body, options);
  done.catch(() => {});
  const isRecorded = async () =>
    (await auditOf(server, 'type=volume.write')).some(
      ({ details }) => details.volume === volume.volumeId && details.path === path && details.mode === 0o640,
    );
  return { done, controller, begun: () => until(isRecorded, 'the upload to begin') };
}

describe('volumes', () => {
  test('are made, listed, found and destroyed, on record', async () => {
    pointAt(server);
    const volume = await Volume.create('My_volume-1', server.sdk);
    const { volumeId } = volume;
    expect(await Volume.list(server.sdk)).toEqual([{ volumeId, name: 'My_volume-1' }]);
    expect(await listVolumes()).toMatchObject([{ id: volumeId, sizeBytes: 256 * MiB, sandboxes: [] }]);
    await volume.writeFile('/a', 'kept');
    expect(await (await Volume.connect(volumeId, server.sdk)).readFile('/a')).toBe('kept');
    await expect(Volume.create('My_volume-1', server.sdk)).rejects.toThrow(/^400: .*already exists/);

    expect([await Volume.destroy(volumeId, server.sdk), await Volume.destroy(volumeId, server.sdk)]).toEqual([
      true,
      false,
    ]);
    await expect(Volume.getInfo(volumeId, server.sdk)).rejects.toThrow(VolumeNotFoundError);
    expect((await content(server, volume, 'GET', 'file?path=/a')).status).toBe(404);
    const events = (await auditOf(server, 'type=volume')).filter(({ details }) => details.volume === volumeId);
    expect(events.map(({ type, message }) => `${type} ${message}`).sort()).toEqual([
      'volume.create Making the volume My_volume-1',
      'volume.delete Deleting the volume My_volume-1',
      'volume.read Reading /a in the volume My_volume-1',
      'volume.write Writing /a in the volume My_volume-1',
    ]);
    expect(new Set(events.map(({ actor }) => actor)).size).toBe(1);
    expect(events[0].actor).toMatch(/^k/);
  });

  test.each(['', 'a b', '../a', 'a\n', 'é', 'a'.repeat(129)])('the name %j is refused', async (name) => {
    await expect(Volume.create(name, server.sdk)).rejects.toThrow(/^400: .*expected a name/);
  });

  test('have a limit of size and of number, which creates at once cannot pass', async () => {
    await expect(volumeOn(server, { sizeBytes: 2048 * MiB })).rejects.toThrow('volumes: { maxSize: 2GiB }');
    await expect(volumeOn(server, { sizeBytes: 1 })).rejects.toThrow('from 16MiB');
    const made = await Promise.allSettled(Array.from({ length: 12 }, () => volumeOn(server)));
    expect(made.flatMap(({ reason }) => reason?.message ?? [])).toEqual(
      Array(2).fill('A project may have 10 volumes. Delete one, or raise volumes.maxPerProject in the config.'),
    );
  });

  test('are hidden from another project, whose own may have the same name', async () => {
    const volume = await volumeOn(server, { name: 'same' });
    await volume.writeFile('/a', 'ours');
    const { sdk } = await sdkOfKey(server, { project: 'other', role: 'admin' });
    expect(await Volume.list(sdk)).toEqual([]);
    await expect(Volume.connect(volume.volumeId, sdk)).rejects.toThrow(VolumeNotFoundError);
    expect(await Volume.destroy(volume.volumeId, sdk)).toBe(false);
    const tree = `/stockade/v1/volumes/${volume.volumeId}/tree?path=/`;
    expect((await server.api('GET', tree, { key: sdk.apiKey })).status).toBe(404);
    await expect(Sandbox.create({ ...sdk, volumeMounts: { '/mnt': 'same' } })).rejects.toThrow('was not found');
    const theirs = await Volume.create('same', sdk);
    onTestFinished(() => Volume.destroy(theirs.volumeId, sdk));
    expect(await theirs.list('/')).toEqual([]);
    await expect(volume.readFile('/a', { token: theirs.token })).rejects.toThrow(AuthenticationError);
  });
});

describe('a token', () => {
  test('is for one volume, is stored nowhere, and ends with the key that asked for it', async () => {
    const [volume, other] = [await volumeOn(server), await volumeOn(server)];
    const { id, sdk } = await sdkOfKey(server);
    const { token } = await Volume.getInfo(volume.volumeId, sdk);
    expect(await volume.list('/', { token })).toEqual([]);
    for (const wrong of ['', 'x', '0.', '99.AAAA', token.slice(0, -4), other.token, server.key]) {
      const reply = await content(server, volume, 'GET', 'dir?path=/', { token: wrong });
      expect([reply.status, (await reply.json()).code]).toEqual([401, 'unauthenticated']);
    }
    expect((await server.api('GET', '/volumes', { key: token })).status).toBe(401);
    expect((await run('grep', ['-rlF', token.slice(2), server.dataDir])).status).toBe(1);
    await server.api('DELETE', `/stockade/v1/keys/${id}`);
    await expect(volume.list('/', { token })).rejects.toThrow(`${id}, which has been revoked`);
  });

  test("allows no more than its key's policies would allow a sandbox", async () => {
    const [shared, other] = [await volumeOn(server, { name: 'shared-a' }), await volumeOn(server)];
    await shared.writeFile('/a', 'fixed');
    const { sdk } = await sdkOfKey(server, { policies: ['reader'] });
    const volume = await Volume.connect(shared.volumeId, sdk);
    expect([await volume.readFile('/a'), pathsOf(await volume.list('/'))]).toEqual(['fixed', ['/a']]);
    const changes = [
      () => volume.writeFile('/a', 'changed', { force: true }),
      () => volume.makeDir('/b'),
      () => volume.updateMetadata('/a', { mode: 0 }),
      () => volume.remove('/a'),
      () => Volume.destroy(volume.volumeId, sdk),
      () => Volume.create('shared-b', sdk),
    ];
    for (const change of changes) await expect(change()).rejects.toThrow(/^403: Policy "reader" .* only read-only/);
    const copied = await server.cli(['volumes', 'cp', server.configPath, 'shared-a:/a'], {
      env: { STOCKADE_API_KEY: sdk.apiKey },
    });
    expect(copied.stderr).toContain('only read-only');
    await expect(Volume.connect(other.volumeId, sdk)).rejects.toThrow('does not allow the volume');
    expect(await shared.readFile('/a')).toBe('fixed');
    await expect(Volume.list((await sdkOfKey(server, { role: 'approver' })).sdk)).rejects.toThrow(/^403/);
  });
});

describe('content', () => {
  test('is written and read in each form', async () => {
    const volume = await volumeOn(server);
    const bytes = randomBytes(70_000);
    const name = 'é "q" %2F\n+&.txt';
    const entry = await volume.writeFile(`/${name}`, 'héllo');
    expect(entry).toMatchObject({ name, path: `/${name}`, type: 'file', size: 6, mode: 0o644, uid: 1000, gid: 1000 });
    for (const time of [entry.atime, entry.mtime, entry.ctime])
      expect(Math.abs(time - Date.now())).toBeLessThan(600_000);
    await volume.writeFile('blob', new Blob([bytes]));
    await volume.writeFile('/empty', '');
    expect(await volume.readFile(name)).toBe('héllo');
    expect(Buffer.from(await volume.readFile('/blob', { format: 'bytes' }))).toEqual(bytes);
    expect((await volume.readFile('/blob', { format: 'blob' })).size).toBe(bytes.length);
    expect(await volume.readFile('/empty')).toBe('');
  });

  test('streams both ways', async () => {
    const volume = await volumeOn(server);
    const [sent, received] = [createHash('sha256'), createHash('sha256')];
    function* pieces() {
      for (let count = 0; count < 64; count++) {
        const piece = randomBytes(MiB);
        sent.update(piece);
        yield piece;
      }
    }
    const source = pieces();
    const pull = (controller) => {
      const { value } = source.next();
      return value ? controller.enqueue(value) : controller.close();
    };
    expect((await volume.writeFile('/big', new ReadableStream({ pull }))).size).toBe(64 * MiB);
    for await (const piece of await volume.readFile('/big', { format: 'stream' })) received.update(piece);
    expect(received.digest('hex')).toBe(sent.digest('hex'));
  });

  test('force makes parents and replaces files, and without it neither happens', async () => {
    const volume = await volumeOn(server);
    await expect(volume.writeFile('/a/b/c', 'x')).rejects.toThrow(VolumePathNotFoundError);
    await expect(volume.makeDir('/a/b')).rejects.toThrow(VolumePathNotFoundError);
    const attributes = { uid: 7, gid: 8, mode: 0o600 };
    expect(await volume.writeFile('/a/b/c', 'first', { ...attributes, force: true })).toMatchObject(attributes);
    expect(await volume.getInfo('/a')).toMatchObject({ type: 'directory', uid: 7, gid: 8, mode: 0o755 });
    await expect(volume.writeFile('/a/b/c', 'second')).rejects.toThrow(/^409: \/a\/b\/c already exists/);
    expect(await volume.writeFile('/a/b/c', '2nd', { force: true })).toMatchObject({ ...attributes, size: 3 });
    await expect(volume.writeFile('/a', 'x', { force: true })).rejects.toThrow('400: /a is a directory');
    await expect(volume.makeDir('/a/b')).rejects.toThrow(/^409/);
    await expect(volume.makeDir('/a/b/c', { force: true })).rejects.toThrow(/^400/);
    expect(await volume.makeDir('/a/b', { force: true })).toMatchObject({ path: '/a/b', uid: 7 });
    const made = await volume.makeDir('/d/e/', { uid: 0, mode: 0o1777, force: true });
    expect(made).toMatchObject({ name: 'e', path: '/d/e', type: 'directory', uid: 0, gid: 1000, mode: 0o1777 });
  });

  test('is listed to a depth, changed and removed', async () => {
    const volume = await volumeOn(server);
    await volume.writeFile('/a/b/c', 'x', { force: true });
    await volume.writeFile('/z', 'x');
    expect(pathsOf(await volume.list('/'))).toEqual(['/a', '/z']);
    expect(pathsOf(await volume.list('/', { depth: 2 }))).toEqual(['/a', '/a/b', '/z']);
    expect(pathsOf(await volume.list('a', { depth: 9 }))).toEqual(['/a/b', '/a/b/c']);
    expect(await volume.updateMetadata('/z', { uid: 5, mode: 0o4750 })).toMatchObject({
      uid: 5,
      gid: 1000,
      mode: 0o4750,
    });
    expect(await volume.updateMetadata('/z', {})).toMatchObject({ uid: 5, mode: 0o4750 });
    expect(await volume.getInfo('/')).toMatchObject({ path: '/', type: 'directory', uid: 1000 });
    await volume.remove('/a');
    expect(await Promise.all(['/a', '/z', '/z/under'].map((path) => volume.exists(path)))).toEqual([
      false,
      true,
      false,
    ]);
    for (const call of ['remove', 'list', 'readFile', 'getInfo'])
      await expect(volume[call]('/a')).rejects.toThrow(VolumePathNotFoundError);
    await expect(volume.updateMetadata('/a', { mode: 0 })).rejects.toThrow(VolumePathNotFoundError);
    await expect(volume.remove('/z/..')).rejects.toThrow('The root of a volume cannot be removed');
  });

  test('errors have a code that is a string, and name the path as the caller knows it', async () => {
    const volume = await volumeOn(server);
    await volume.writeFile('/d/f', 'x', { force: true });
    const cases = [
      ['GET', 'file?path=/none', 404, 'not_found', '/none: no such file or directory'],
      ['GET', 'file?path=/d', 400, 'invalid_argument', '/d is a directory'],
      ['GET', 'dir?path=/d/f', 400, 'invalid_argument', '/d/f: a part of the path is not a directory'],
      ['POST', 'dir?path=/d', 409, 'already_exists', '/d: it already exists'],
      ['PUT', `file?path=/${'n'.repeat(256)}`, 400, 'invalid_argument', 'the name is too long'],
      ['GET', 'file', 400, 'invalid_argument', 'path'],
      ['GET', 'file?path=/a%00b', 400, 'invalid_argument', 'path'],
      ['GET', 'dir?path=/&depth=-1', 400, 'invalid_argument', 'depth'],
      ['PUT', 'file?path=/a&uid=65536', 400, 'invalid_argument', 'uid'],
      ['PUT', 'file?path=/a&mode=0o644', 400, 'invalid_argument', 'mode'],
      ['PUT', 'file?path=/a&force=maybe', 400, 'invalid_argument', 'force'],
      ['POST', 'file?path=/a', 404, 'not_found', 'There is no route'],
    ];
    for (const [method, route, status, code, message] of cases) {
      const reply = await content(server, volume, method, route);
      expect([reply.status, await reply.json()], route).toEqual([
        status,
        { code, message: expect.stringContaining(message) },
      ]);
    }
  });

  test('is served so that no browser runs it, and in ranges', async () => {
    const volume = await volumeOn(server);
    await volume.writeFile('/page.html', '<script>alert(1)</script>');
    const reply = await content(server, volume, 'GET', 'file?path=/page.html', { headers: { Range: 'bytes=1-6' } });
    expect([reply.status, await reply.text()]).toEqual([206, 'script']);
    expect(Object.fromEntries(reply.headers)).toMatchObject({
      'content-type': 'application/octet-stream',
      'content-security-policy': 'sandbox',
      'x-content-type-options': 'nosniff',
    });
  });

  test('no path or link leads out of the volume', async () => {
    const volume = await volumeOn(server);
    const sandbox = await sandboxOn(server, { volumeMounts: { '/mnt/v': volume } });
    const links =
      'ln -s / root; ln -s ../../.. up; ln -s /proc/self/status status; ln -s /made absolute; ln -s loop loop';
    await output(sandbox, `cd /mnt/v; ${links}; ln -s ../../etc/new dangling; mkdir etc; echo inside >a; mkfifo pipe`);
    for (const path of ['/root/a', '/up/a', '/../../a', '/up/root/up/a'])
      expect(await volume.readFile(path)).toBe('inside\n');
    for (const path of ['/status', '/root/proc/self/status', '/up/proc/self/status', '/../proc/self/status'])
      await expect(volume.readFile(path)).rejects.toThrow(VolumePathNotFoundError);
    await expect(volume.list('/root/proc')).rejects.toThrow(VolumePathNotFoundError);
    expect((await volume.list('/up')).map(({ name }) => name)).toEqual(
      (await volume.list('/')).map(({ name }) => name),
    );
    expect(pathsOf(await volume.list('/', { depth: 5 })).filter((path) => path.lastIndexOf('/') > 0)).toEqual([]);
    expect(await volume.getInfo('/status')).toMatchObject({ type: 'symlink', target: '/proc/self/status' });

    await volume.writeFile('/absolute', '1', { force: true });
    await volume.writeFile('/dangling', '2', { force: true });
    await volume.writeFile('/up/tmp/x', '3', { force: true });
    await volume.updateMetadata('/absolute', { mode: 0o640 });
    await volume.remove('/root');
    expect(await output(sandbox, 'cd /mnt/v; cat made etc/new tmp/x a; stat -c %a made; ls root || echo gone')).toBe(
      '123inside\n640\ngone\n',
    );
    await expect(volume.writeFile('/loop', 'x', { force: true })).rejects.toThrow('its links form a loop');
    await expect(volume.readFile('/pipe')).rejects.toThrow('400: /pipe is not a regular file');
    expect((await volume.getInfo('/pipe')).type).toBe('unknown');
  });

  test('an upload that is cut, or does not fit, leaves what was there and takes no room', async () => {
    const volume = await volumeOn(server, { sizeBytes: 32 * MiB });
    await volume.writeFile('/a', 'old');
    await expect(volume.writeFile('/a', new Blob([Buffer.alloc(40 * MiB, 1)]), { force: true })).rejects.toThrow(
      '507: /a: the volume is full',
    );
    const upload = heldUpload(volume, '/a', { force: true, mode: 0o640 });
    await upload.begun();
    expect(await volume.readFile('/a')).toBe('old');
    upload.controller.error(new Error('cut'));
    await expect(upload.done).rejects.toThrow();
    await volume.writeFile('/b', new Blob([Buffer.alloc(16 * MiB, 1)]));
    expect([await volume.readFile('/a'), pathsOf(await volume.list('/'))]).toEqual(['old', ['/a', '/b']]);
  });

  test('many calls at once share one workbench, which no list shows', async () => {
    const volume = await volumeOn(server);
    await Promise.all(Array.from({ length: 200 }, (_, n) => volume.writeFile(`/d/${n}`, `${n}`, { force: true })));
    expect((await volume.list('/d')).length).toBe(200);
    const creates = await auditOf(server, 'type=sandbox.create');
    expect(creates.filter(({ message }) => message.includes(volume.name)).length).toBe(1);
    expect((await server.api('GET', '/sandboxes')).body).toEqual([]);
  });

  test('a project has four workbenches at most, and a call for a fifth volume waits its turn', async () => {
    const volumes = await Promise.all(Array.from({ length: 5 }, () => volumeOn(server)));
    const uploads = volumes.slice(1).map((volume) => heldUpload(volume, '/held', { mode: 0o640 }));
    await Promise.all(uploads.map((upload) => upload.begun()));
    const waiting = volumes[0].writeFile('/late', 'x');
    await expect(volumes[0].list('/', { requestTimeoutMs: 1500 })).rejects.toThrow();
    for (const { controller } of uploads) controller.close();
    expect((await waiting).size).toBe(1);
    for (const { done } of uploads) expect((await done).size).toBe(MiB);
  });

  test('deleting a volume cuts an upload, and leaves no file that holds what was in it', async () => {
    const dir = `${server.storeDir}/volumes`;
    const others = fs.readdirSync(dir);
    const volume = await volumeOn(server, { sizeBytes: 32 * MiB });
    const file = fs.readdirSync(dir).find((name) => !others.includes(name));
    const marker = randomBytes(16).toString('hex');
    await volume.writeFile('/secret', marker);
    const holders = async () => (await run('grep', ['-rlF', marker, server.storeDir, server.dataDir])).stdout;
    expect(await holders()).toBe(`${dir}/${file}\n`);
    const upload = heldUpload(volume, '/late', { mode: 0o640 });
    await upload.begun();
    const isAttached = async () => (await run('losetup', ['-nO', 'BACK-FILE'])).stdout.includes(file);
    await Volume.destroy(volume.volumeId, server.sdk);
    await expect(upload.done).rejects.toThrow();
    expect([await holders(), fs.readdirSync(dir)]).toEqual(['', others]);
    await until(async () => !(await isAttached()), 'the loop device to go');
  });
});

test('the CLI makes, lists, fills, empties and deletes volumes', async () => {
  const cli = (...args) => server.cli(['volumes', ...args]);
  const dir = scratchDirectory();
  fs.mkdirSync(`${dir}/tree/sub`, { recursive: true });
  fs.writeFileSync(`${dir}/tree/sub/run`, 'text', { mode: 0o755 });
  fs.symlinkSync('/etc', `${dir}/tree/link`);
  const made = JSON.parse((await cli('create', 'cache', '--size', '64MiB', '--json')).stdout);
  expect(made).toMatchObject({ name: 'cache', kind: 'volume', sizeBytes: 64 * MiB });
  expect((await cli('ls')).stdout).toMatch(new RegExp(`cache +volume +\\S+ +64MiB +0 +${made.id}`));
  expect(await cli('cp', `${dir}/tree`, 'cache:in/')).toMatchObject({ status: 0, stderr: '' });
  expect(await cli('cp', 'cache:/in/tree', `${dir}/back`)).toMatchObject({ status: 0, stderr: '' });
  const { mode } = fs.statSync(`${dir}/back/sub/run`);
  expect([fs.readFileSync(`${dir}/back/sub/run`, 'utf8'), mode & 0o777]).toEqual(['text', 0o755]);
  expect(fs.readlinkSync(`${dir}/back/link`)).toBe('/etc');
  expect((await cli('cp', 'cache:/in/tree/link', `${dir}/etc`)).stderr).toContain('no such file or directory');
  const removed = await cli('rm', 'none', 'cache');
  expect(removed).toMatchObject({
    status: 125,
    stdout: 'cache\n',
    stderr: expect.stringContaining('"none" was not found'),
  });
  expect(JSON.parse((await cli('ls', '--json')).stdout)).toEqual([]);
});
