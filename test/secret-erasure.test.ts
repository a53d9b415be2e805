import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { ownServer } from './support/fixtures.ts';
import { newMarker } from './support/markers.ts';
import { filesHolding, setSecret } from './support/secrets.ts';
import { until } from './support/server.ts';

test("deleting a secret clears the stale copies in its table's free space", async () => {
  const server = await ownServer({ config: 'pools: []' });
  for (const name of ['doomed', 'kept']) await setSecret(server, name, { hosts: ['a.test'] });
  // No scrub is then due.
  await server.api('POST', '/stockade/v1/storage/prune', { body: {} });
  // SQLite leaves such a copy only now and then, when it moves a row.
  const [db, stale] = [new Database(`${server.stateDir}/stockade.db`), newMarker()];
  db.pragma('secure_delete = off');
  db.exec(`insert into secrets values ('x', '', '${stale}'); delete from secrets where id = 'x'`);
  db.pragma('wal_checkpoint(truncate)');
  db.close();
  expect(filesHolding(server.stateDir, stale)).toEqual(['stockade.db']);
  await server.api('DELETE', '/stockade/v1/secrets/doomed');
  await until(() => filesHolding(server.stateDir, stale).length === 0, 'the scrub');
  expect((await server.api('GET', '/stockade/v1/secrets')).body).toMatchObject([{ name: 'kept' }]);
});
