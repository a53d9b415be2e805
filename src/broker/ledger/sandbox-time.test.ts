import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openLedger } from '../../../test/support/ledger.ts';
import { chargesBetween, SandboxTime } from './sandbox-time.ts';

const HOUR = 3_600_000;
const START = Date.parse('2030-01-31T23:00Z');
const at = (hours, cpuMs, state = 'running', epoch = 1) => ({
  ...{ id: 'box', epoch, project: 'acme', session: 'box', memoryBytes: 2 ** 20 },
  ...{ atMs: START + hours * HOUR, cpuMs, state },
});

async function meter(options) {
  const opened = await openLedger(options);
  const time = await SandboxTime.open(opened.store, opened.books, options?.boot ?? 'first');
  const days = async () =>
    (await opened.report({ by: ['day'] })).map((row) => [row.day, row.running_ms / HOUR, row.cpu_us / 1000]);
  return { ...opened, time, days };
}

test('any span is divided among its days with nothing lost', () => {
  const span = fc.oneof(fc.integer({ min: 1, max: 100 }), fc.integer({ min: 1, max: 40 * 24 * HOUR }));
  fc.assert(
    fc.property(fc.nat(2 * HOUR), span, fc.nat(), (offset, spanMs, cpuUs) => {
      const from = { ...at(0, 7), atMs: START + offset };
      const charges = chargesBetween(from, from.atMs + spanMs, 7 + cpuUs / 1000);
      const sum = (name) => charges.reduce((total, charge) => total + charge[name], 0);
      expect([sum('running_ms'), sum('memory_mib_ms'), sum('cpu_us')]).toEqual([spanMs, spanMs, cpuUs]);
      expect(new Set(charges.map(({ day }) => day)).size).toBe(charges.length);
      expect(charges.every(({ running_ms, cpu_us }) => running_ms <= 24 * HOUR && cpu_us >= 0)).toBe(true);
    }),
  );
});

test('a life across midnight, a pause and a reset is charged for what ran, from its claim', async () => {
  const { time, days, store } = await meter();
  const life = [at(0, 40), at(2, 240, 'paused'), at(30, 240), at(31, 250, 'ended')];
  for (const reading of [...life, at(31, 5, 'running', 2), at(33, undefined, 'ended', 2)]) time.take(reading);
  expect(await days()).toEqual([
    ['2030-01-31', 1, 100],
    ['2030-02-01', 1, 100],
    ['2030-02-02', 3, 10],
  ]);
  expect(await store.db.selectFrom('meter_marks').selectAll().execute()).toEqual([]);
});

test.each([
  ['is still running', { deadline: 20, reading: at(10, 90) }, [9, 90]],
  ['was paused at its deadline', { deadline: 4, reading: at(10, 90, 'paused') }, [3, 90]],
  ['reached its deadline', { deadline: 4 }, [3, 20]],
  ['had just been killed', {}, [1, 20]],
  ['went down with the host', { deadline: 20, boot: 'second' }, [1, 20]],
])('the next server charges one that %s', async (_, { deadline, reading, boot }, expected) => {
  const first = await meter();
  for (const earlier of [at(1, 0), at(2, 20)]) first.time.take(earlier);
  const row = { id: 'box', project: 'acme', deadline_at: START + deadline * HOUR, record: '' };
  if (deadline) await first.store.db.insertInto('sandboxes').values(row).execute();
  await first.books.flush();
  vi.useFakeTimers({ now: START + 10 * HOUR, toFake: ['Date'] });
  onTestFinished(() => vi.useRealTimers());
  const { time, days } = await meter({ path: first.path, boot });
  if (reading) time.take(reading);
  time.endUnclaimed();
  expect(await days()).toEqual([['2030-02-01', ...expected]]);
});

test('one whose worker joins the next leader late is not charged twice', async () => {
  const first = await meter();
  for (const earlier of [at(1, 0), at(2, 20)]) first.time.take(earlier);
  await first.store.db
    .insertInto('sandboxes')
    .values({ id: 'box', project: 'acme', deadline_at: START + 20 * HOUR, record: '' })
    .execute();
  await first.books.flush();
  const { time, days } = await meter({ path: first.path });
  time.endUnclaimed(() => true);
  time.take(at(3, 30), START + HOUR);
  expect(await days()).toEqual([['2030-02-01', 2, 30]]);
});
