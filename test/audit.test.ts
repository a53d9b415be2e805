import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { expect, test } from 'vitest';
import { auditOf, output, ownServer } from './support/fixtures.ts';
import { attempt, run } from './support/server.ts';

/** Changes the database behind the server's back. */
async function tamper(server, sql) {
  await server.signal('SIGTERM');
  const database = new Database(`${server.stateDir}/stockade.db`);
  database.exec(sql).close();
  await server.start();
}

test('every way in is on record, in order, and no value of a variable is', async () => {
  const server = await ownServer();
  const sandbox = await server.create({ envs: { FIRST: 'value-one' } });
  await sandbox.commands.run('echo $FIRST $SECOND', { envs: { SECOND: 'value-two' } });
  await sandbox.files.write('a', 'x');
  await fetch(await sandbox.downloadUrl('a'));
  await sandbox.files.rename('a', 'b');
  await server.cli(['cp', `${sandbox.sandboxId}:b`, `${server.home}/b`]);
  await server.cli(['cp', `${server.home}/b`, `${sandbox.sandboxId}:c`]);
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData() {} });
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('value-typed'));
  await sandbox.setTimeout(60_000);
  await sandbox.setTimeout(99 * 3_600_000).catch(() => {});
  await sandbox.kill();
  await server.cli(['run', '-e', 'THIRD=value-three', 'true']);
  const made = JSON.parse((await server.cli(['keys', 'create', '--json', '--project', 'new'])).stdout);
  await server.cli(['keys', 'revoke', made.id]);

  const entries = JSON.parse((await server.cli(['audit', '--json', '--sandbox', sandbox.sandboxId])).stdout);
  const [{ actor: key }] = entries;
  expect(entries.map(({ type, actor }) => `${type} ${actor}`)).toEqual([
    ...[
      `sandbox.create ${key}`,
      'command.start token',
      'command.end null',
      'file.write token',
      'file.read signature',
      'file.change token',
    ],
    ...[`file.read ${key}`, `file.write ${key}`, 'command.start token', 'command.input token'],
    ...[`sandbox.deadline ${key}`, `refusal ${key}`, `sandbox.end ${key}`],
  ]);
  expect(entries[1].details).toMatchObject({
    args: ['-l', '-c', 'echo $FIRST $SECOND'],
    envNames: ['SECOND'],
    decision: { verdict: 'allow' },
  });
  expect((await auditOf(server)).slice(-3).map(({ type }) => type)).toEqual([
    'project.set',
    'key.create',
    'key.revoke',
  ]);
  expect(
    (await run('grep', ['-rlE', 'value-(one|two|three|typed)', server.dataDir, `${server.runDir}/slots`])).stdout,
  ).toBe('');
  expect(JSON.stringify(await auditOf(server))).not.toContain(sandbox.envdAccessToken);
  expect(await server.cli(['audit', 'verify'])).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^OK: all \d+ entries/),
  });
});

test('a command is on record before it runs, so kill -9 cannot hide it', async () => {
  const server = await ownServer();
  const sandbox = await server.create();
  await sandbox.commands.run('echo; sleep 5', { onStdout: () => void server.process.kill('SIGKILL') }).catch(() => {});
  await server.exited;
  await server.start();
  expect((await auditOf(server, 'type=command.start')).map(({ message }) => message)).toEqual([
    'Running as user: echo; sleep 5',
  ]);
});

test('what cannot be recorded does not happen', async () => {
  const server = await ownServer();
  const sandbox = await server.create();
  const refuse =
    "create trigger full before insert on audit_payloads when new.payload like '%unrecorded%' begin select raise(fail, 'disk is full'); end";
  await tamper(server, refuse);
  await expect(sandbox.commands.run('touch unrecorded')).rejects.toThrow('cannot be recorded');
  await expect(sandbox.files.write('unrecorded', 'x')).rejects.toThrow('cannot be recorded');
  await expect(server.create({ metadata: { a: 'unrecorded' } })).rejects.toThrow('cannot be recorded');
  expect([await output(sandbox, 'ls'), (await server.api('GET', '/sandboxes')).body.length]).toEqual(['', 1]);
  expect((await server.cli(['audit', 'verify'])).status).toBe(0);
});

test.each([
  ['an edit', "update audit_payloads set payload = replace(payload, 'guilty', 'decent')", 'has been changed'],
  ['a gap', "delete from audit_entries where type = 'command.start'", 'is missing'],
  [
    'a cut at the end',
    'delete from audit_entries where seq > 4; delete from audit_payloads where seq > 4',
    'Entry 5 is missing',
  ],
])('audit verify finds %s', async (_, sql, problem) => {
  const server = await ownServer({ config: 'pools: []' });
  await attempt(await server.create(), 'echo guilty');
  await tamper(server, sql);
  expect(await server.cli(['audit', 'verify'])).toMatchObject({ status: 1, stdout: expect.stringContaining(problem) });
});

test('a head that was noted elsewhere must still be in the log', async () => {
  const server = await ownServer({ config: 'pools: []' });
  const [, seq, hash] = /Head: (\d+):(\w+)/.exec((await server.cli(['audit', 'verify'])).stdout);
  const statusWith = async (head) => (await server.cli(['audit', 'verify', '--head', head])).status;
  expect([
    await statusWith(`${seq}:${hash}`),
    await statusWith(`${seq}:${'0'.repeat(64)}`),
    await statusWith(`999:${hash}`),
  ]).toEqual([0, 1, 1]);
});

test('a flood of refusals is counted, and does not fill the log', async () => {
  const server = await ownServer({ config: 'pools: []' });
  for (let count = 0; count < 500; count++) await server.api('GET', `/sandboxes/${count}`, { key: `wrong-${count}` });
  await server.signal('SIGTERM');
  await server.start();
  const entries = await auditOf(server, 'type=refusal');
  expect(entries.length).toBeLessThan(70);
  expect(entries.reduce((sum, { details }) => sum + (details.repeats ?? 1), 0)).toBe(500);
});

test('one sandbox can add to the log only so fast', async () => {
  const server = await ownServer();
  const [sandbox, neighbour] = [await server.create(), await server.create()];
  let error;
  for (let count = 0; count < 100 && error?.name !== 'RateLimitError'; count++) {
    error = await sandbox.commands.run('#'.repeat(3_000_000)).catch((failure) => failure);
  }
  expect(error.message).toContain('recorded calls a second');
  expect(await output(neighbour, 'echo fine')).toBe('fine\n');
  await sleep(100);
  expect(await output(sandbox, 'echo again')).toBe('again\n');
});
