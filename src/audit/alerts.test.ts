import { expect, onTestFinished, test, vi } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { Alerts } from './alerts.ts';
import { queryAudit } from './query.ts';

const RULES = {
  denials: { count: 5, withinMs: 10_000, freeze: true },
  limit: { freeze: false },
  violation: { freeze: true },
  quietMs: 60_000,
};

/** Gives the alerts that `use` raised, and the calls to freeze. */
async function watching(use, rules = RULES) {
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => vi.useRealTimers());
  const log = await closedLog(0);
  const freeze = vi.fn(async () => {});
  await log.session(async (audit) => {
    new Alerts({ audit, log: log.warn, freeze, rules: () => rules });
    const deny = async (times, sandbox = 's1') => {
      for (let n = 0; n < times; n++)
        await audit.recordRepeatable(event('No', { type: 'network.deny', sandbox }), '', 2);
    };
    await use({
      deny,
      freeze,
      record: (type, details, sandbox = 's1') => audit.record(event('It', { type, details, sandbox })),
    });
  });
  const alerts = await queryAudit(log.store, { type: 'alert', limit: 99 });
  return [
    alerts.map(({ sandbox, details }) => `${sandbox} ${details.kind}`),
    freeze.mock.calls.map(([sandbox]) => sandbox),
  ];
}

test('a burst freezes at once, though most of it is only counted, and raises one alert', async () => {
  const raised = await watching(async ({ deny, freeze }) => {
    await deny(4);
    await deny(4, 's2');
    expect(freeze).not.toHaveBeenCalled();
    await deny(1);
    expect(freeze.mock.calls).toEqual([['s1', 'it was denied 5 times within 10s']]);
    await deny(100);
  });
  expect(raised).toEqual([['s1 denials'], ['s1']]);
});

test('denials that are spread out raise nothing', async () => {
  const raised = await watching(async ({ deny }) => {
    for (let n = 0; n < 20; n++, vi.advanceTimersByTime(2600)) await deny(1);
  });
  expect(raised).toEqual([[], []]);
});

test('a sandbox alerts again after the quiet time, or as soon as it is thawed', async () => {
  const [, frozen] = await watching(async ({ deny, record }) => {
    await deny(5);
    await record('sandbox.thaw');
    await deny(5);
    vi.advanceTimersByTime(60_000);
    await deny(5);
  });
  expect(frozen).toHaveLength(3);
});

test('limits and violations alert, and only what still runs is frozen', async () => {
  const raised = await watching(async ({ record }) => {
    for (const type of ['sandbox.limit', 'network.limit', 'network.violation', 'network.violation', 'network.allow'])
      await record(type);
    await record('network.limit', {}, 's2');
    for (const reason of ['violation', 'host-disk', 'killed', 'lifetime'])
      await record('sandbox.end', { reason }, reason);
  });
  expect(raised).toEqual([['s1 limit', 's1 violation', 's2 limit', 'violation violation', 'host-disk limit'], ['s1']]);
});

test('a kind that is off raises nothing', async () => {
  expect(await watching(({ deny }) => deny(50), { quietMs: 1000 })).toEqual([[], []]);
});
