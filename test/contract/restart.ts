import { expect, test } from 'vitest';
import { output, sandboxOn } from '../support/fixtures.ts';
import { shell } from '../support/objects.ts';
import { until } from '../support/server.ts';

export function restartContract({ server }) {
  test('kill -9 of the server amid output loses no file, process or variable, and the gate and broker are back', async () => {
    const sandbox = await sandboxOn(server, { policy: 'agent', envs: { KEPT: 'value' } });
    await sandbox.files.write('note', 'written');
    const waiting = await sandbox.commands.run('read line; echo "$line $KEPT"', { background: true, stdin: true });
    await waiting.disconnect();
    const flood = await sandbox.commands.run('while :; do seq 10000; done', { background: true });
    const cut = flood.wait().catch(() => {});
    await until(() => flood.stdout.length > 100_000, 'the flood');
    await server.signal('SIGKILL');
    await cut;
    await server.start();

    expect(await sandbox.commands.kill(flood.pid)).toBe(true);
    const joined = await sandbox.commands.connect(waiting.pid);
    await sandbox.commands.sendStdin(waiting.pid, 'still here\n');
    expect([(await joined.wait()).stdout, await sandbox.files.read('note')]).toEqual(['still here value\n', 'written']);
    expect(await output(sandbox, 'curl -sSk https://site.test/')).toBe('ok');
    expect(await shell(sandbox, 'put after 1')).toBe('200');
  });
}
