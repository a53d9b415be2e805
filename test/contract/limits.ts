import { NotEnoughSpaceError } from 'e2b';
import { beforeAll, expect, test } from 'vitest';
import { output } from '../support/fixtures.ts';
import { attempt, until } from '../support/server.ts';
import { meter } from '../support/state.ts';
import { FORK_UNTIL_REFUSED } from '../support/tiers.ts';
import { useSandbox } from './shared-sandbox.ts';

export function limitContract({ server, differs }) {
  const slots = () => server.slots();
  let others;
  beforeAll(async () => {
    await server.poolsFull();
    others = slots();
  });
  const shared = useSandbox(server, { policy: 'small' });

  test('half a processor takes twice as long over its work', async () => {
    const own = () => slots().filter((slot) => !others.includes(slot));
    const [slot] = await until(() => own().length === 1 && own(), 'its slot to be the only new one');
    const cpuMs = () => meter.cpuMs(server.groupOf(slot));
    const spinner = await shared().commands.run('while :; do :; done', { background: true });
    const [startedAt, before] = [performance.now(), cpuMs()];
    await until(() => cpuMs() > before + 600, 'the work');
    expect((cpuMs() - before) / (performance.now() - startedAt)).toBeLessThan(0.65);
    await spinner.kill();
  });

  test('a full disk is named, and can be emptied', async () => {
    const { error, stderr } = await attempt(shared(), 'dd if=/dev/zero of=big bs=1M count=100');
    expect([error, stderr]).toEqual([
      "exit status 1 (the sandbox's disk limit of 64MiB was reached)",
      expect.stringContaining('No space left'),
    ]);
    await expect(shared().files.write('more', new Blob([Buffer.alloc(5e6)]))).rejects.toThrow(NotEnoughSpaceError);
    await shared().files.remove('big');
    expect(await output(shared(), 'dd if=/dev/zero of=again bs=1M count=5 && echo room')).toBe('room\n');
  });

  differs('processLimit', async () => {
    const { error, stdout } = await attempt(shared(), FORK_UNTIL_REFUSED);
    expect(Number(stdout)).toBeGreaterThan(32);
    expect(Number(stdout)).toBeLessThanOrEqual(64);
    await until(
      () =>
        shared()
          .commands.run('true')
          .catch(() => false),
      'room for a command',
    );
    return error;
  });

  differs('memoryLimit', async () => {
    const sandbox = shared();
    const { error } = await attempt(sandbox, `perl -e 'push @held, "x" x 1e7 while 1'`).catch(() => ({}));
    // The host may kill one process of a guest's kernel, and the rest follow a moment later.
    return async () => {
      if (await sandbox.isRunning()) return { error, sandbox: (await output(sandbox, 'echo runs')).trim() };
      const { logs } = (await server.api('GET', `/v2/sandboxes/${sandbox.sandboxId}/logs`)).body;
      return { sandbox: logs.findLast(({ fields }) => fields.event === 'sandbox.end')?.message };
    };
  });
}
