import { spawn } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { expect, onTestFinished, test, vi } from 'vitest';
import { AuditLog } from '../src/audit/audit-log.ts';
import { openStore } from '../src/store/store.ts';
import { event, newKey } from './support/audit-log.ts';
import { auditOf, output, ownServer } from './support/fixtures.ts';
import { scratchDirectory } from './support/scratch.ts';
import { attempt, run, STOCKADE, until } from './support/server.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const DAY_MS = 86_400_000;
const ca = useAuthority();
/** `status` is what it answers. With `keeps`, it stores a batch that it does not acknowledge, too. */
const sink = await useUpstream({
  tls: ca.issue('127.0.0.1'),
  answer(response, { body }) {
    if (sink.status === 200 || sink.keeps) sink.batches.push(body.toString());
    response.writeHead(sink.status).end();
  },
});

function sinkConfig(more = '') {
  Object.assign(sink, { status: 200, keeps: false, batches: [] }).received.length = 0;
  return `pools: []\ntrust: [${ca.path}]\naudit: { sink: { url: "https://${sink.via}/in?k=hush-url", token: hush-token }, ${more} }`;
}

const keyOf = async (server) => (await server.cli(['audit', 'key'])).stdout;
const addProject = (server, name) => server.cli(['keys', 'create', '--json', '--role', 'admin', '--project', name]);

/** As an auditor would: with no server, no key of the API and an empty home. */
async function verifyOffline(text, keys, ...options) {
  const home = scratchDirectory();
  writeFileSync(`${home}/log`, text);
  const keyOptions = [keys].flat().flatMap((key, index) => {
    writeFileSync(`${home}/${index}.pub`, key);
    return ['--key', `${home}/${index}.pub`];
  });
  const result = await run(STOCKADE, ['audit', 'verify', '--file', `${home}/log`, ...keyOptions, ...options], {
    env: { HOME: home },
  });
  expect(existsSync(`${home}/.local`)).toBe(false);
  return result;
}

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

test('an export verifies with the public key alone, and a changed one does not', async () => {
  const server = await ownServer({ config: 'pools: []' });
  await server.cli(['run', 'echo', 'guilty']);
  const [key, { stdout: text }] = [await keyOf(server), await server.cli(['audit', 'export'])];
  await server.signal('SIGTERM');
  expect(await verifyOffline(text, key)).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^OK: all \d+ entries/),
  });
  for (const changed of [text.replace('guilty', 'decent'), text.split('\n').slice(0, -3).join('\n')])
    expect(await verifyOffline(changed, key)).toMatchObject({ status: 1, stdout: expect.stringContaining('BROKEN') });
  expect(await verifyOffline(text, [])).toMatchObject({ status: 125, stderr: expect.stringContaining('needs --key') });
  expect(await verifyOffline(text, 'junk')).toMatchObject({
    status: 125,
    stderr: expect.stringContaining('no Ed25519'),
  });
});

test("a project's admin reads and exports its own entries and no others, and a runner none", async () => {
  const server = await ownServer({ config: 'pools: []' });
  const { key } = JSON.parse((await addProject(server, 'acme')).stdout);
  await addProject(server, 'rival');
  const asAcme = (...args) => server.cli(['audit', ...args], { env: { STOCKADE_API_KEY: key } });
  await server.cli(['run', 'echo', 'ours'], { env: { STOCKADE_API_KEY: key } });
  const { stdout: text } = await asAcme('export');
  const entries = text
    .trim()
    .split('\n')
    .slice(1, -1)
    .map((line) => JSON.parse(line));
  expect([...new Set(entries.map(({ project }) => project))]).toEqual(['acme']);
  expect([text.includes('echo ours'), text.includes('rival')]).toEqual([true, false]);
  expect((await verifyOffline(text, (await asAcme('key')).stdout)).stdout).toMatch(/^OK.*only those that match.*acme/s);
  for (const command of ['ls', 'export']) expect((await asAcme(command, '--project', 'rival')).status).toBe(125);
  const runner = JSON.parse((await server.cli(['keys', 'create', '--json'])).stdout);
  expect((await server.api('GET', '/stockade/v1/audit/export', { key: runner.key })).status).toBe(403);
});

test('the log can be filtered and followed', async () => {
  const server = await ownServer();
  const sandbox = await server.create();
  await sandbox.commands.run('echo Needle one');
  const count = async (...filter) =>
    JSON.parse((await server.cli(['audit', '--json', '--text', 'needle', ...filter])).stdout).length;
  expect((await server.cli(['audit', '--type', 'network.denied'])).stderr).toContain('network.allow, network.deny');
  expect((await server.cli(['audit', 'export', '--type', 'secrets'])).stderr).toContain('one of server, sandbox');
  const matching = [
    '--project',
    'default',
    '--actor',
    'token',
    '--type',
    'Command',
    '--since',
    '1h',
    '--until',
    '2999-01-01',
  ];
  const others = [
    ['--project', 'x'],
    ['--actor', 'x'],
    ['--since', '2999-01-01T09:00+02:00'],
    ['--until', '1h'],
  ];
  expect(await Promise.all([matching, ...others].map((filter) => count(...filter)))).toEqual([1, 0, 0, 0, 0]);
  expect((await server.cli(['audit', '--since', '2030-02-30'])).stderr).toContain('Expected how long ago');

  const follower = spawn(STOCKADE, ['audit', '-f', '--text', 'needle'], {
    env: { PATH: process.env.PATH, ...server.env },
  });
  onTestFinished(() => follower.kill());
  let shown = '';
  follower.stdout.on('data', (text) => (shown += text));
  await until(() => shown.includes('one'), 'the past');
  for (const command of ['echo hay', 'echo needle \x1b[2J two']) await sandbox.commands.run(command);
  await until(() => shown.endsWith('two\n'), 'the new entry');
  expect(shown.match(/echo.*/g)).toEqual(['echo Needle one', 'echo needle \\u001b[2J two']);
});

test('a sink gets every entry in order, through failures and kill -9, and what it got verifies', async () => {
  const server = await ownServer({ config: sinkConfig() });
  const key = await keyOf(server);
  await until(() => sink.batches.length === 1, 'the first batch');
  Object.assign(sink, { status: 503, keeps: true });
  await addProject(server, 'unacknowledged');
  await until(() => server.log.includes('audit sink did not take a batch'), 'the failure');
  sink.keeps = false;
  await addProject(server, 'unsent');
  await server.signal('SIGKILL');
  sink.status = 200;
  await server.start();
  await until(() => sink.batches.join('').includes('unsent'), 'the backlog');
  const { head } = (await server.api('POST', '/stockade/v1/audit/verify', { body: {} })).body;
  await server.signal('SIGTERM');

  const { batches } = sink;
  const whole = await verifyOffline(batches.join(''), key, '--json', '--head', `${head.seq}:${head.hash}`);
  expect(JSON.parse(whole.stdout)).toMatchObject({ ok: true, entries: head.seq + 1 });
  expect(batches.at(-1)).toContain('server.stop');
  expect(batches.slice(1).join('')).not.toContain('"seq":1,"at"');
  const statusOf = async (some, ...options) => (await verifyOffline(some.join(''), key, ...options)).status;
  expect([await statusOf(batches.slice(1)), await statusOf(batches.slice(1), '--partial')]).toEqual([1, 0]);
  expect([await statusOf(batches.toSpliced(-2, 1)), await statusOf(batches.toReversed(), '--partial')]).toEqual([1, 1]);
  expect(sink.received[0]).toMatchObject({ url: '/in?k=hush-url', headers: { authorization: 'Bearer hush-token' } });
  expect(server.log).not.toContain('hush-');
  expect((await run('grep', ['-rl', 'hush-', server.dataDir])).stdout).toBe('');
});

test('a cursor that was moved ahead does not silence the sink', async () => {
  const server = await ownServer({ config: sinkConfig() });
  await tamper(server, 'update audit_cursors set seq = 1000000');
  await addProject(server, 'later');
  await until(() => sink.batches.join('').includes('later'), 'the entry');
  expect((await verifyOffline(sink.batches.join(''), await keyOf(server))).status).toBe(0);
});

test('old entries are pruned once the sink has them, and all still verifies', async () => {
  const server = await ownServer({ config: 'pools: []' });
  await server.signal('SIGTERM');
  const store = await openStore(`${server.stateDir}/stockade.db`);
  for (const table of ['audit_entries', 'audit_payloads', 'audit_checkpoints'])
    await store.db.deleteFrom(table).execute();
  writeFileSync(`${server.stateDir}/audit.head`, '');
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() - 100 * DAY_MS });
  onTestFinished(() => vi.useRealTimers());
  const audit = await AuditLog.open(store, `${server.stateDir}/audit.head`, () => {});
  await Promise.all(Array.from({ length: 2500 }, () => audit.record(event('old'))));
  await audit.close().then(store.close);
  vi.useRealTimers();

  server.config = sinkConfig('retention: 90d');
  sink.status = 500;
  await server.start();
  const firstId = async () => (await auditOf(server))[0].id;
  await until(() => sink.received.length > 0, 'an attempt');
  expect(await firstId()).toBe(1);
  sink.status = 200;
  await until(async () => (await firstId()) === 2501, 'the pruning');
  const key = await keyOf(server);
  expect((await server.cli(['audit', 'verify'])).stdout).toMatch(/^OK.*follow entry 2500/s);
  expect((await verifyOffline((await server.cli(['audit', 'export'])).stdout, key)).stdout).toMatch(
    /^OK.*follow entry 2500/s,
  );
  expect((await verifyOffline(sink.batches.join(''), key)).stdout).toMatch(/^OK: all 250\d entries/);
  expect(sink.batches.length).toBeGreaterThan(2);
});

test('a reload moves to a key from outside, which never enters the data directory', async () => {
  const server = await ownServer({ config: sinkConfig() });
  const former = await keyOf(server);
  await until(() => sink.batches.length > 0, 'a batch');
  const pem = newKey().signingKey.sensitive;
  writeFileSync(`${server.home}/audit.pem`, pem);
  server.config = server.config.replace('audit: {', 'audit: { signingKeyFile: audit.pem,');
  writeFileSync(server.configPath, server.config);
  expect(await server.cli(['reload'])).toMatchObject({ status: 0 });
  await server.signal('SIGTERM');
  await server.start();
  const key = await keyOf(server);
  expect(key).toBe((await run('openssl', ['pkey', '-pubout'], { input: pem })).stdout);
  expect((await server.cli(['audit', 'verify'])).status).toBe(0);
  const { stdout: text } = await server.cli(['audit', 'export']);
  expect([(await verifyOffline(text, key)).status, (await verifyOffline(text, former)).status]).toEqual([0, 1]);
  expect((await verifyOffline(sink.batches.join(''), [former, key])).status).toBe(0);
  expect((await run('grep', ['-rlF', pem.split('\n')[1], server.dataDir])).stdout).toBe('');
});
