import { expect, test } from 'vitest';
import { pass, request, simulatedFleets, VERDICT_MS } from '../../test/support/simulated-fleet.ts';

const { lead } = simulatedFleets();
const mount = (volume) => ({ volume, path: '/data', readOnly: false });
const holding = (...ids) => ({ volumes: ids.map((stored) => mount({ stored })) });
const workerOf = ({ slot }) => slot.split('/')[0];

async function withClaim(inherited) {
  const leader = await lead(inherited);
  await leader.add('plain');
  const [a, b] = [await leader.add('a', { sharedVolumes: true }), await leader.add('b', { sharedVolumes: true })];
  return { leader, fleet: leader.fleet, a, b };
}

test('all who hold a volume share a worker that has the claim, and it moves when nobody holds it', async () => {
  const { leader, fleet } = await withClaim();
  const holders = await Promise.all([1, 2, 3].map(() => leader.start(holding('v'))));
  expect(holders.map(workerOf)).toEqual(['a', 'a', 'a']);
  await expect(fleet.startOn('b', request(holding('v')))).rejects.toThrow('mounted on another worker');
  await fleet.cordon('a', true);
  await expect(leader.start(holding('v'))).rejects.toThrow('the worker a, which is cordoned');
  await Promise.all(holders.map((holder) => fleet.stop(holder)));
  expect(workerOf(await leader.start(holding('v')))).toBe('b');
});

test('volumes that are mounted on two workers are refused together', async () => {
  const { leader } = await withClaim();
  for (const id of ['v', 'w']) await leader.start(holding(id));
  await expect(leader.start(holding('v', 'w'))).rejects.toThrow('on different workers, a and b');
});

test('a volume stays with a worker that is cut off, until that is lost', async () => {
  const { leader, fleet, a } = await withClaim();
  await leader.start(holding('v'));
  a.hangUp();
  expect(fleet.place(request(holding('v'))).name).toBe('a');
  await pass(VERDICT_MS);
  expect(workerOf(await leader.start(holding('v')))).toBe('b');
});

test("without a claim a volume is refused, and a build's caches stay on one worker", async () => {
  const leader = await lead();
  const { fleet } = leader;
  for (const name of ['a', 'b']) await leader.add(name);
  await expect(fleet.createVolume({ id: 'v', diskBytes: 1 })).rejects.toThrow('--volumes-dir');
  await expect(leader.start(holding('v'))).rejects.toThrow("No worker has the volumes' claim");
  for (const id of ['c', 'd']) await fleet.createVolume({ id, diskBytes: 1, scratch: true });
  await fleet.cordon('a', true);
  expect(workerOf(await leader.start({ ...holding('c', 'd'), workbench: true }))).toBe('a');
  await fleet.remove('c');
  expect(fleet.workOn('a')).toBe(2);
});

test('a host directory goes only to a worker that has it', async () => {
  const leader = await lead();
  const wanted = { volumes: [mount({ host: 'models' })] };
  await leader.add('a', { hostDirectories: ['other'] });
  await expect(leader.start(wanted)).rejects.toThrow('No worker has the host directory "models"');
  await leader.add('b', { hostDirectories: ['models'] });
  expect([await leader.start(wanted), await leader.start(wanted)].map(workerOf)).toEqual(['b', 'b']);
});
