import { describe, expect, test } from 'vitest';
import { LEASE_MS, pass, request, simulatedFleets, VERDICT_MS, watch } from '../../test/support/simulated-fleet.ts';
import { SimulatedWorker } from '../../test/support/simulated-worker.ts';

const { elect, lead } = simulatedFleets();
const ids = (sandboxes) => sandboxes.map(({ id }) => id);
const states = ({ fleet }) => Object.fromEntries(fleet.members().map(({ name, state }) => [name, state]));

async function oneSandbox(changes = {}) {
  const leader = await lead();
  const worker = await leader.add('a');
  return { leader, fleet: leader.fleet, worker, sandbox: await leader.start(changes) };
}

describe('a worker that is away', () => {
  test('keeps its sandboxes for its lease, and then loses them by name', async () => {
    const { leader, fleet, worker, sandbox } = await oneSandbox();
    await pass(10 * LEASE_MS);
    worker.hangUp();
    const call = watch(fleet.usage(sandbox));
    await pass(LEASE_MS);
    expect([call.state, leader.heard('ended'), states(leader)]).toEqual(['unavailable', [], { a: 'away' }]);
    await pass(VERDICT_MS - LEASE_MS);
    expect(leader.heard('ended')).toEqual([
      { id: sandbox.id, epoch: 1, reason: 'lost', detail: 'its worker a was lost' },
    ]);
    expect(leader.heard('used').flat()).toMatchObject([{ id: sandbox.id, state: 'ended' }]);
    expect(leader.events.at(-1)).toMatchObject({ type: 'worker.lost', details: { worker: 'a', sandboxes: 1 } });

    worker.onChange = () => expect(worker.running()).toEqual([]);
    worker.join(fleet);
    await pass(0);
    expect([worker.sandboxes.size, states(leader)]).toEqual([0, { a: 'ready' }]);
  });

  test('serves a call that has waited for it', async () => {
    const { fleet, worker, sandbox } = await oneSandbox();
    worker.hangUp();
    await pass(0);
    const call = watch(fleet.usage(sandbox));
    await pass(500);
    worker.join(fleet);
    await pass(0);
    expect(call.state).toBe('done');
  });

  test.each([0, 25, 35])('gets all that has changed before anything thaws, up to %ims into its joining', async (ms) => {
    const { leader, fleet, worker, sandbox: frozen } = await oneSandbox();
    const [killed, extended] = [await leader.start(), await leader.start()];
    await fleet.setGate({ trust: ['old'] });
    worker.hangUp();
    await pass(LEASE_MS);
    worker.latencyMs = () => 10;
    worker.join(fleet);
    await pass(ms);
    watch(fleet.setTerms({ ...frozen, frozen: true }));
    watch(fleet.setLife({ ...extended, deadlineMs: 4e12 }));
    watch(fleet.setGate({ trust: ['new'] }));
    const kill = watch(fleet.stop(killed));
    let thawed;
    worker.onChange = () => {
      if (worker.running().length > 0) thawed ??= structuredClone([worker.running(), worker.gate]);
    };
    await pass(200);
    expect(thawed).toMatchObject([[{ id: extended.id, deadlineMs: 4e12 }], { trust: ['new'] }]);
    expect([kill.state, leader.heard('ended')]).toEqual(['done', []]);
  });

  test.each(['hangUp', 'silence'])('has a kill acknowledged only when its lease has lapsed (%s)', async (cut) => {
    const { fleet, worker, sandbox } = await oneSandbox();
    worker[cut]();
    const kill = watch(fleet.stop(sandbox).then(() => worker.running()));
    await pass(LEASE_MS);
    expect(kill.state).toBe('pending');
    await pass(LEASE_MS);
    expect(kill).toEqual({ state: 'done', value: [] });
  });

  test('deletes files when it is back', async () => {
    const { fleet, worker, sandbox } = await oneSandbox();
    await fleet.capture({ source: { sandbox }, layer: 'old' });
    worker.hangUp();
    await pass(0);
    await fleet.remove('old');
    worker.join(fleet);
    await pass(0);
    expect([worker.files.size, fleet.holdersOf('old')]).toEqual([0, []]);
  });

  test('is forgotten after an hour if it is a pod', async () => {
    const leader = await lead();
    for (const kind of ['pod', 'machine']) (await leader.add(kind, { kind })).hangUp();
    await pass(VERDICT_MS);
    expect(states(leader)).toEqual({ pod: 'lost', machine: 'lost' });
    await pass(3_600_000);
    expect(states(await lead())).toEqual({ machine: 'lost' });
  });
});

test('a start whose answer was lost is not repeated elsewhere until it is known to be gone', async () => {
  const leader = await lead();
  const [a, b] = [await leader.add('a'), await leader.add('b')];
  const wanted = request();
  a.silence('answers');
  const first = watch(leader.fleet.startOn('a', wanted));
  await pass(10);
  a.hangUp();
  await pass(0);
  const second = watch(leader.fleet.startOn('b', wanted));
  await pass(1000);
  expect([first.state, second.state, a.running().length, b.running()]).toEqual(['unavailable', 'pending', 1, []]);
  a.join(leader.fleet);
  await pass(0);
  expect([second.state, a.running(), ids(b.running())]).toEqual(['done', [], [wanted.id]]);
});

test('a new boot loses the old sandboxes, but only when those can no longer be running', async () => {
  const { leader, worker: former, sandbox } = await oneSandbox();
  leader.onEnded = () => leader.calls.push(['running', former.running()]);
  await leader.add('a', { boot: 'second' });
  expect([leader.heard('ended'), states(leader)]).toEqual([[], { a: 'away' }]);
  await pass(VERDICT_MS);
  expect([ids(leader.heard('ended')), leader.heard('running'), states(leader)]).toEqual([
    [sandbox.id],
    [[]],
    { a: 'ready' },
  ]);
});

test('forgetting a worker waits for its lease', async () => {
  const { leader, fleet, worker } = await oneSandbox();
  const forgetting = watch(fleet.forget('a', 'key').then(() => worker.running()));
  await pass(VERDICT_MS);
  expect([forgetting, leader.heard('ended').length]).toEqual([{ state: 'done', value: [] }, 1]);
  expect(states(await lead())).toEqual({});
});

describe('a new leader', () => {
  test('serves at once, takes back the sandboxes of those who join, and sits out the longer lease of the others', async () => {
    const old = await lead([], 3 * LEASE_MS);
    const [a] = [await old.add('a'), await old.add('b')];
    const rows = [await old.start({ worker: 'a' }), await old.start({ worker: 'b' })];
    await old.start({ worker: 'a' });
    await old.fleet.cordon('a', true);
    await old.fleet.close();

    const leader = await lead(rows);
    expect(leader.kept).toEqual(ids(rows));
    a.join(leader.fleet);
    await pass(3 * LEASE_MS);
    expect([leader.heard('ended'), ids(a.running())]).toEqual([[], [rows[0].id]]);
    await pass(VERDICT_MS - LEASE_MS);
    expect(ids(leader.heard('ended'))).toEqual([rows[1].id]);
    expect(leader.fleet.members()).toMatchObject([{ cordoned: true }, { state: 'lost' }]);
  });

  test('lets no worker in before it knows the sandboxes', async () => {
    const { fleet, worker, sandbox } = await oneSandbox();
    await fleet.close();
    const leader = await elect();
    worker.join(leader.fleet);
    await pass(100);
    await leader.fleet.recover([sandbox]);
    await pass(0);
    expect([ids(worker.running()), states(leader)]).toEqual([[sandbox.id], { a: 'ready' }]);
  });

  test('is not outlasted by the leases of one that has lost the lock and does not know', async () => {
    const { leader: old, worker, sandbox } = await oneSandbox();
    old.isDeposed = true;
    const leader = await lead([sandbox]);
    await pass(VERDICT_MS);
    expect([leader.heard('ended').length, worker.isLinked, worker.running()]).toEqual([1, true, []]);
  });

  test('boots no kept disk while a worker that may be running it has not been heard', async () => {
    const { fleet } = await oneSandbox({ disk: 'kept' });
    await fleet.close();
    const leader = await lead();
    await leader.add('b');
    const [fresh, resumed] = [{}, { disk: 'kept', fromDisk: true }].map((changes) =>
      watch(leader.fleet.startOn('b', request(changes))),
    );
    await pass(LEASE_MS);
    expect([fresh.state, resumed.state]).toEqual(['done', 'pending']);
    await pass(VERDICT_MS - LEASE_MS);
    expect(resumed.state).toBe('done');
  });
});

test('a worker that asks to leave is announced once', async () => {
  const { fleet } = await lead();
  const changes = [];
  fleet.onMember(({ change }) => changes.push(change));
  const worker = new SimulatedWorker('a');
  worker.join(fleet);
  await pass(LEASE_MS);
  worker.leaving = true;
  await pass(LEASE_MS);
  worker.hangUp();
  await pass(VERDICT_MS);
  expect(changes).toEqual(['joined', 'leaving', 'lost']);
});
