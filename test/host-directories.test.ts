import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { Sandbox, Volume } from 'e2b';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { vetHostDirectories } from '../src/jailer/host-directories.ts';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, run, STOCKADE } from './support/server.ts';
import { reloadWith, sdkOfKey, volumeOn } from './support/volumes.ts';

const OWNER = { uid: 4321, gid: 4322 };
const top = fs.realpathSync(fs.mkdtempSync(`${tmpdir()}/stockade-test-`));
// A shared mount, as on a host with systemd, where what is mounted below it later would spread to the jailer.
await run('sh', ['-c', 'mount --bind "$0" "$0" && mount --make-private "$0" && mount --make-shared "$0"', top]);
afterAll(async () => {
  await run('umount', ['-l', top]);
  fs.rmSync(top, { recursive: true });
});

async function mountAt(path, type) {
  expect((await run('mount', ['-t', type, type, path])).status).toBe(0);
  onTestFinished(() => run('umount', [path]));
  return path;
}

function directory(name, { uid, gid } = OWNER) {
  fs.mkdirSync(`${top}/${name}`, { recursive: true });
  fs.chownSync(`${top}/${name}`, uid, gid);
  return `${top}/${name}`;
}

async function listenAt(path, { uid, gid }) {
  const listener = createServer((socket) => socket.end('reached'));
  await once(listener.listen(path), 'listening');
  fs.chownSync(path, uid, gid);
  fs.chmodSync(path, 0o777);
  onTestFinished(() => listener.close());
}

const ROOT = { uid: 0, gid: 0 };
const [work, models, swapped] = [directory('work'), directory('models', ROOT), directory('swapped')];
const configWith = ({ workPath = work, access = 'writable', more = '' } = {}) => `pools: []
defaultPolicy: mounter
policies:
  mounter: { volumes: [{ host: "*", access: writable }, { allow: "*", access: writable }] }
  reader: { volumes: [{ host: work }] }
volumes:
  host:
    work: { path: ${workPath}, projects: [default], access: ${access} }
    models: { path: ${models}, projects: [default, other] }
    swapped: { path: ${swapped}, projects: [default] }
    ${more}`;

describe('a declared directory', () => {
  const server = useServer({ config: configWith() });
  const mounting = (name, options) => sandboxOn(server, { volumeMounts: { '/mnt/h': name }, ...options });
  const asRoot = (sandbox, command) => attempt(sandbox, `cd /mnt/h; ${command}`, { user: 'root' });

  test("belongs to the guest's user, and nothing of the host's root can be made or changed in it", async () => {
    fs.writeFileSync(`${work}/roots`, 'of root', { mode: 0o666 });
    fs.chmodSync(`${work}/roots`, 0o666);
    fs.writeFileSync(`${work}/private`, 'of root', { mode: 0o600 });
    const sandbox = await mounting('work');
    await output(sandbox, 'echo made >/mnt/h/by-user');
    await sandbox.files.write('/mnt/h/sub/by-api', 'sent');
    for (const name of ['by-user', 'sub', 'sub/by-api']) expect(fs.statSync(`${work}/${name}`)).toMatchObject(OWNER);

    expect(
      (await asRoot(sandbox, 'cp /usr/bin/id by-root; chmod 6755 by-root; touch given; chown 0:0 given')).exitCode,
    ).toBe(0);
    for (const name of ['by-root', 'given'])
      expect(fs.statSync(`${work}/${name}`)).toMatchObject({ uid: 0x4fff_0000, gid: 0x4fff_0000 });
    expect(await output(sandbox, '/mnt/h/by-root -u')).toBe('1000\n');
    for (const change of [
      'echo x >roots',
      'chmod 4777 roots',
      'chown user roots',
      'rm -f roots',
      'mv roots x',
      'cat private',
      'mknod null c 1 3',
    ])
      expect((await asRoot(sandbox, change)).exitCode, change).not.toBe(0);
    expect([fs.readFileSync(`${work}/roots`, 'utf8'), fs.statSync(`${work}/roots`).mode]).toEqual([
      'of root',
      0o100666,
    ]);
    expect(await output(sandbox, 'grep " /mnt/h " /proc/mounts')).toContain('nosuid,nodev');
  });

  test('is read-only if the config or the policy says so, and then reaches no socket', async () => {
    fs.writeFileSync(`${models}/weights`, 'heavy', { mode: 0o600 });
    await listenAt(`${models}/socket`, ROOT);
    const [sandbox, reader] = await Promise.all([mounting('models'), mounting('work', { policy: 'reader' })]);
    expect(await output(sandbox, 'cat /mnt/h/weights')).toBe('heavy');
    for (const each of [sandbox, reader])
      expect((await asRoot(each, 'touch new')).stderr).toContain('Read-only file system');
    const connect = `python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("/mnt/h/socket")'`;
    for (const user of ['user', 'root'])
      expect((await attempt(sandbox, connect, { user })).stderr).toContain('Permission denied');
  });

  test('shows nothing that the host mounts below it, before or after', async () => {
    const fill = async (name) => fs.writeFileSync(`${await mountAt(directory(`models/${name}`), 'tmpfs')}/hidden`, '');
    await fill('before');
    const sandbox = await mounting('models');
    await fill('after');
    expect(await output(sandbox, 'cd /mnt/h; find before after')).toBe('before\nafter\n');
  });

  test('is not mounted writable while a program of the host listens in it', async () => {
    await listenAt(`${work}/agent.sock`, OWNER);
    await expect(mounting('work')).rejects.toThrow(`a sandbox could connect to ${work}/agent.sock`);
  });

  test('is for the projects that it names, under a policy that names it', async () => {
    await expect(mounting('work', { policy: 'default' })).rejects.toThrow('add under volumes:  - { host: "work" }');
    await expect(mounting(work)).rejects.toThrow(/not found|not valid/);
    const { sdk } = await sdkOfKey(server, { project: 'other' });
    await expect(Sandbox.create({ ...sdk, volumeMounts: { '/mnt/h': 'work' } })).rejects.toThrow(
      '"work" was not found',
    );
    const { body } = await server.api('GET', '/stockade/v1/volumes', { key: sdk.apiKey });
    expect(body).toMatchObject([{ name: 'models', kind: 'host', writable: false, sizeBytes: null }]);
    expect(JSON.stringify(body)).not.toContain(top);
    await expect(Volume.create('models', sdk)).rejects.toThrow('the name of a host directory');
    expect((await server.cli(['volumes', 'rm', 'work'])).stderr).toContain('can only be mounted');
  });

  test('is refused once a link or another directory has taken its place', async () => {
    fs.renameSync(swapped, `${swapped}.old`);
    fs.symlinkSync(models, swapped);
    await expect(mounting('swapped')).rejects.toThrow('goes through a link');
    fs.unlinkSync(swapped);
    fs.mkdirSync(swapped);
    await expect(mounting('swapped')).rejects.toThrow('has been replaced since the server started');
  });

  test('is narrowed by a reload, and added or moved only by a restart', async () => {
    const [writer, reader] = await Promise.all([mounting('work'), mounting('work', { policy: 'reader' })]);
    await volumeOn(server, { name: 'taken' });
    const states = async () => {
      const { body } = await server.api('GET', '/stockade/v1/sandboxes');
      return [writer, reader].map(({ sandboxId }) => body.find(({ id }) => id === sandboxId).frozenBecause);
    };
    expect((await reloadWith(server, configWith({ access: 'read-only' }))).stderr).not.toContain('restart');
    expect(await states()).toEqual([expect.stringContaining('declared read-only'), undefined]);

    const more = ['added', 'taken'].map((name) => `${name}: { path: ${models}, projects: [default] }`).join('\n    ');
    const { stderr } = await reloadWith(server, configWith({ workPath: directory('moved'), more }));
    expect(stderr).toContain('"volumes.host" keeps its old values until the server is restarted');
    await expect(mounting('added')).rejects.toThrow('was not found');
    await server.signal('SIGTERM');
    await server.start();
    expect(await output(await mounting('added'), 'ls /mnt/h')).toContain('weights');
    await expect(mounting('taken')).rejects.toThrow('both a volume and a host directory');
    expect((await states())[1]).toContain('which is now another directory');
  });
});

describe('the root step', () => {
  const vet = (path, writable = false, privatePaths = []) =>
    vetHostDirectories({ d: { path, writable } }, privatePaths);

  test("refuses a directory that holds, or is in, one of Stockade's own, by whatever way", () => {
    const own = directory('home/data');
    fs.symlinkSync(own, `${directory('linking')}/data`);
    for (const path of [
      own,
      `${top}/home`,
      directory('home/data/state'),
      '/',
      '/var/lib',
      '/var/lib/stockade/images',
      '/run',
    ])
      expect(() => vet(path, false, [own]), path).toThrow("which is Stockade's own");
    for (const path of [`${top}/home`, `${top}/linking`])
      expect(() => vet(path, false, [`${top}/linking/data/not/yet/made`]), path).toThrow("which is Stockade's own");
    expect(vet(directory('home/database'), true, [own]).d.identity).toMatch(/^\d+:\d+$/);
    expect(() => vet(dirname(STOCKADE), true)).toThrow("which is Stockade's own");
  });

  test('refuses what it cannot make safe', async () => {
    fs.symlinkSync(work, `${top}/link`);
    expect(() => vet(models, true)).toThrow('it is writable, and its owner is root');
    expect(() => vet(directory('grouped', { uid: 4321, gid: 0 }), true)).toThrow('its group is root');
    expect(() => vet(`${top}/link`)).toThrow('goes through a link');
    expect(() => vet(`${top}/none`)).toThrow('is not a directory that can be opened (ENOENT)');
    const ramfs = await mountAt(directory('ramfs'), 'ramfs');
    expect(() => vet(ramfs)).toThrow('has no id-mapped mounts');
    const nested = { outer: { path: work, writable: true }, inner: { path: directory('work/inner'), writable: false } };
    expect(() => vetHostDirectories(nested, [])).toThrow('it is inside "outer"');
  });

  test.each(['data', 'config', 'home', 'keys'])(
    'keeps a server from starting with its %s as a volume',
    async (kind) => {
      const at = Object.fromEntries(
        ['data', 'config', 'home', 'keys'].map((name) => [name, directory(`${kind}/${name}`, ROOT)]),
      );
      fs.writeFileSync(`${at.keys}/master`, 'a'.repeat(64));
      const config = `secrets: { masterKeyFile: ${at.keys}/master }\nvolumes: { host: { d: { path: ${at[kind]}, projects: [default] } } }`;
      fs.writeFileSync(`${at.config}/stockade.yaml`, config);
      const args = [
        '20',
        STOCKADE,
        'serve',
        '--port',
        '0',
        '--data-dir',
        at.data,
        '--config',
        `${at.config}/stockade.yaml`,
      ];
      const { status, stderr } = await run('timeout', args, { env: { HOME: at.home } });
      expect([status, stderr]).toEqual([125, expect.stringContaining(`cannot be a volume: ${at[kind]} overlaps`)]);
    },
  );
});
