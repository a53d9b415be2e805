import { release } from 'node:os';
import { expect, test } from 'vitest';
import { output, sandboxOn } from '../support/fixtures.ts';
import { attempt } from '../support/server.ts';
import { useSandbox } from './shared-sandbox.ts';

export function privilegeContract({ server, differs }) {
  const shared = useSandbox(server);

  differs('kernel', async () => {
    const text = await output(shared(), 'uname -r; dmesg 2>&1 | head -1');
    if (text.includes('gVisor')) return 'gVisor';
    return text.startsWith(`${release()}\n`) ? 'host' : 'other Linux';
  });

  test('sudo passes on input, output, the directory and the exit code, and can be another user', async () => {
    const script = `cd /tmp; echo in | sudo sh -c 'cat; id -u; pwd; echo new >/etc/new; echo err >&2; exit 5'`;
    expect(await attempt(shared(), script)).toMatchObject({ stdout: 'in\n0\n/tmp\n', stderr: 'err\n', exitCode: 5 });
    expect(await output(shared(), 'stat -c %U /etc/new; sudo -u nobody whoami')).toBe('root\nnobody\n');
  });

  differs('setuid', async () => {
    await shared().commands.run('install -m 4755 /usr/bin/id /usr/local/bin/setuid-id', { user: 'root' });
    return (await output(shared(), 'setuid-id -u')).trim();
  });

  test('strict has a read-only root, a home to write in, and no root user by any road', async () => {
    const sandbox = await sandboxOn(server, { policy: 'strict' });
    const script = 'touch ~/a /tmp/a /var/tmp/a && touch /code/a 2>&1; sudo id >/dev/null 2>&1 || echo no sudo';
    expect(await output(sandbox, script)).toMatch(/Read-only file system\nno sudo\n$/);
    await expect(sandbox.commands.run('id', { user: 'root' })).rejects.toThrow('allows only the user "user"');
    await expect(sandbox.files.read('/etc/shadow')).rejects.toThrow('permission denied');
    await expect(sandbox.files.write('/code/a', 'x')).rejects.toThrow('read-only');
  });

  test('a read-only root holds against root', async () => {
    const sandbox = await sandboxOn(server, { policy: 'sealed' });
    const { stderr } = await attempt(sandbox, 'mount -o remount,rw / 2>/dev/null; touch /etc/new', { user: 'root' });
    expect(stderr).toContain('Read-only file system');
    await expect(sandbox.files.write('/etc/new', 'x', { user: 'root' })).rejects.toThrow('read-only');
  });
}
