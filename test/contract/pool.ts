import { expect, test } from 'vitest';
import { output } from '../support/fixtures.ts';
import { until } from '../support/server.ts';

export function poolContract({ server }) {
  const slots = () => server.slots();

  test('a sandbox comes from the pool, and a warm slot is never used twice', async () => {
    await server.poolsFull();
    const [{ size }] = (await server.api('GET', '/stockade/v1/server')).body.pools;
    const running = (await server.api('GET', '/sandboxes')).body.length;
    const warm = await until(() => slots().length === size + running && slots(), 'ended sandboxes to be gone');
    const first = await server.create({ envs: { LEFT: 'behind' } });
    await first.commands.run('touch ~/trace /tmp/trace /dev/shm/trace; sleep 300 >/dev/null 2>&1 &');
    await first.kill();
    await until(() => warm.some((slot) => !slots().includes(slot)), 'its slot, a warm one, to go');
    await server.poolsFull();
    for (let count = 0; count < size; count++) {
      const next = await server.create();
      const look = 'ls ~/trace /tmp/trace /dev/shm/trace 2>/dev/null; pgrep sleep; echo "[$LEFT]"';
      expect(await output(next, look)).toBe('[]\n');
      await next.kill();
    }
  });
}
