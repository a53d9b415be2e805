import { expect, test } from 'vitest';
import { LEASE_MS, pass, simulatedFleets, VERDICT_MS } from '../../test/support/simulated-fleet.ts';

const { lead } = simulatedFleets();

test('a worker with many sandboxes gets a lease more to be taken back, and no longer', async () => {
  const leader = await lead();
  const worker = await leader.add('a');
  await Promise.all(Array.from({ length: 51 }, () => leader.start()));
  worker.join(leader.fleet);
  worker.silence();
  await pass(VERDICT_MS);
  expect(leader.heard('ended')).toEqual([]);
  await pass(LEASE_MS);
  expect(leader.heard('ended')).toHaveLength(51);
});
