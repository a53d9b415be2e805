import { Volume } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { output, sandboxOn } from '../support/fixtures.ts';
import { attempt, until } from '../support/server.ts';
import { pointAt } from '../support/volumes.ts';
import { useSandbox } from './shared-sandbox.ts';

export function volumeContract({ server, differs }) {
  const volumeMounts = { '/mnt/v': 'data' };
  let volume;
  beforeAll(async () => {
    pointAt(server);
    volume = await Volume.create('data', server.sdk);
    await volume.writeFile('/given', 'from outside\n');
  });
  const holder = useSandbox(server, { policy: 'writer', volumeMounts });

  test('files go in and come out', async () => {
    expect(await output(holder(), 'cd /mnt/v; echo from inside >made; cat given')).toBe('from outside\n');
    expect(await volume.readFile('/made')).toBe('from inside\n');
  });

  differs('sharedVolume', async () => {
    const second = await sandboxOn(server, { policy: 'writer', volumeMounts }).catch((error) => error);
    if (second instanceof Error) return second.message;
    const locker = await holder().commands.run('flock /mnt/v/given -c "echo held; sleep 60"', { background: true });
    await until(() => locker.stdout, 'the lock');
    return (await attempt(second, 'flock -n /mnt/v/given true')).exitCode === 1 ? 'locks cross' : 'locks do not cross';
  });

  test('a volume outlives its holder, and root cannot write to one that is read-only', async () => {
    await holder().commands.run('echo last >/mnt/v/last');
    await holder().kill();
    const reader = await sandboxOn(server, { policy: 'reader', volumeMounts });
    const script = 'mount -o remount,rw,bind /mnt/v 2>/dev/null; cat /mnt/v/last; echo x >/mnt/v/last';
    expect(await attempt(reader, script, { user: 'root' })).toMatchObject({
      stdout: 'last\n',
      stderr: expect.stringContaining('Read-only file system'),
    });
  });
}
