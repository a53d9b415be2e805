import { InvalidArgumentError, NotFoundError } from 'e2b';
import { afterEach, expect, test } from 'vitest';
import { rpc } from '../support/fixtures.ts';
import { until } from '../support/server.ts';
import { useSandbox } from './shared-sandbox.ts';

export function watchContract({ server, sized }) {
  const shared = useSandbox(server);
  afterEach(() => shared().files.remove('watched'));

  async function watch(sandbox, options) {
    const events = [];
    await sandbox.files.makeDir('watched');
    const handle = await sandbox.files.watchDir('watched', (event) => void events.push(event), options);
    const lines = () => events.map(({ type, name }) => `${type} ${name}`);
    return { handle, events, lines, sees: (line) => until(() => lines().includes(line), `"${line}" in ${lines()}`) };
  }

  test('each kind of change is reported, and by default only at the top', async () => {
    const sandbox = shared();
    await sandbox.files.makeDir('watched/below');
    const { handle, lines, sees } = await watch(sandbox);
    await sandbox.commands.run('cd watched; touch below/hidden; echo x >a; chmod 600 a; mv a b; rm b');
    await sees('remove b');
    expect(lines()).toEqual(['create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b']);
    await handle.stop();
  });

  test('a recursive watch follows new and moved directories, with entries', async () => {
    const sandbox = shared();
    const { handle, events, sees } = await watch(sandbox, { recursive: true, includeEntry: true });
    await sandbox.commands.run('mkdir -p watched/a/b; echo x >watched/a/b/first');
    await sees('create a/b/first');
    expect(events.find(({ name }) => name === 'a/b/first').entry).toMatchObject({
      path: '/home/user/watched/a/b/first',
      type: 'file',
    });
    await sandbox.commands.run('mv watched/a watched/c');
    await sees('create c/b');
    await sandbox.files.write('watched/c/b/second', 'x');
    await sees('write c/b/second');
    await handle.stop();
  });

  test('a watcher holds its events until it is asked', async () => {
    const sandbox = shared();
    const call = (method, body) => rpc(server, sandbox, `filesystem.Filesystem/${method}`, body);
    const watcher = (await call('CreateWatcher', { path: '/tmp' })).body;
    await sandbox.commands.run('mkdir /tmp/new');
    expect((await call('GetWatcherEvents', watcher)).body).toEqual({
      events: [{ name: 'new', type: 'EVENT_TYPE_CREATE' }],
    });
    expect((await call('GetWatcherEvents', watcher)).body).toEqual({ events: [] });
    expect((await call('RemoveWatcher', watcher)).status).toBe(200);
    expect(await call('GetWatcherEvents', watcher)).toMatchObject({ status: 404, body: { code: 'not_found' } });
  });

  test('only a directory can be watched', async () => {
    const { files } = shared();
    await expect(files.watchDir('missing', () => {})).rejects.toThrow(NotFoundError);
    await expect(files.watchDir('/etc/hosts', () => {})).rejects.toThrow(InvalidArgumentError);
  });

  // The bound on streams is the server's own, and 300 calls are dear under emulation.
  test.runIf(sized(true, false))('watches that are stopped give their streams back', async () => {
    const sandbox = shared();
    for (let count = 0; count < 300; count++) await (await sandbox.files.watchDir('/tmp', () => {})).stop();
    expect(await sandbox.files.exists('/tmp')).toBe(true);
  });
}
