import { expect, onTestFinished, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { openStore } from '../../store/store.ts';
import { Books } from './books.ts';

test('a charge does not wait for a backlog of readings, and a report does', async () => {
  const store = await openStore(`${scratchDirectory()}/state.db`);
  onTestFinished(() => store.close());
  const books = new Books(store, () => {});
  const count = async (table) => (await store.db.selectFrom(table).selectAll().execute()).length;
  for (let id = 0; id < 1050; id++) books.enterLazily({ meter: { id: `${id}`, mark: '{}' } });
  books.enter({ charges: [{ project: 'p', session: 's', day: '2030-01-01', model: 'm', calls: 1 }] });
  await books.flush();
  expect(await count('session_usage')).toBe(1);
  expect(await count('meter_marks')).toBeLessThan(500);
  await books.flushAll();
  expect(await count('meter_marks')).toBe(1050);
});
