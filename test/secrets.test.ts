import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import Database from 'better-sqlite3';
import { Secret, SecretNotFoundError } from 'e2b';
import { expect, test } from 'vitest';
import { auditOf, ownServer, useServer } from './support/fixtures.ts';
import { filesHolding, keyOf, newValue, setSecret } from './support/secrets.ts';
import { run, STOCKADE } from './support/server.ts';

const server = useServer({ config: 'pools: []' });
const SECRETS = '/stockade/v1/secrets';
const listed = async (key) => (await server.api('GET', SECRETS, { key })).body;

test("E2B's SDK makes, updates, lists and destroys secrets", async () => {
  const sdk = { ...server.sdk, apiKey: await keyOf(server, { project: 'sdk' }) };
  const made = await Secret.create('My-Key', newValue(), {
    ...sdk,
    metadata: { team: 'a', 'stockade.hosts': 'A.test, *.b.test' },
  });
  expect(made).toMatchObject({
    name: 'my-key',
    version: 1,
    metadata: { team: 'a', 'stockade.hosts': 'a.test,*.b.test' },
  });
  await expect(Secret.create('my-KEY', newValue(), sdk)).rejects.toThrow('already');
  const updated = await Secret.update(made.secretId, newValue(), { ...sdk, metadata: { other: 'b' } });
  expect(updated).toMatchObject({ secretId: made.secretId, version: 2, createdAt: made.createdAt });
  expect(updated.metadata).toEqual({ other: 'b', 'stockade.hosts': 'a.test,*.b.test' });
  expect(await Secret.getInfo('MY-KEY', sdk)).toEqual(updated);
  for (const name of ['c', 'a']) await Secret.create(name, newValue(), sdk);
  const pages = [];
  for (const paginator = Secret.list({ ...sdk, limit: 2 }); paginator.hasNext; )
    pages.push((await paginator.nextItems()).map(({ name }) => name));
  expect(pages).toEqual([['a', 'c'], ['my-key']]);
  expect([await Secret.destroy('my-key', sdk), await Secret.destroy('my-key', sdk)]).toEqual([true, false]);
  expect(await Secret.exists('my-key', sdk)).toBe(false);
  await expect(Secret.update('my-key', newValue(), sdk)).rejects.toThrow(SecretNotFoundError);
});

test('of many creates of one name at once, one succeeds', async () => {
  const creates = Array.from({ length: 8 }, () =>
    server.api('POST', '/secrets', { body: { name: 'raced', value: newValue() } }),
  );
  expect((await Promise.all(creates)).map(({ status }) => status).sort()).toEqual([201, ...Array(7).fill(409)]);
});

test.each([
  [{ name: 'sec_a' }, 'sec_'],
  [{ name: 'a b' }, 'letters, digits'],
  [{ value: '' }, 'must not be empty'],
  [{ value: 'é'.repeat(9000) }, 'at most 16KiB'],
  [{ metadata: { 'Stockade.Hosts': 'a.test' } }, 'only key is "stockade.hosts"'],
  [{ metadata: { 'stockade.hosts': ' ' } }, 'must name a host'],
  [{ metadata: { 'stockade.hosts': 'https://a.test' } }, 'no scheme or path'],
  [{ metadata: { 'stockade.hosts': '*.github.io' } }, 'github.io'],
  [{ metadata: { a: 'x'.repeat(1025) } }, 'at most 1KiB'],
])('bad secret %# gets a clear error', async (fields, message) => {
  const { status, body } = await server.api('POST', '/secrets', { body: { name: 'bad', value: 'x', ...fields } });
  expect([status, body.message]).toEqual([400, expect.stringContaining(message)]);
});

test('a runner key changes only the secrets that it set', async () => {
  const [runner, other] = [await keyOf(server), await keyOf(server)];
  await setSecret(server, 'admins', { hosts: ['a.test'] });
  await setSecret(server, 'others', { hosts: ['a.test'] }, other);
  for (const name of ['admins', 'others']) {
    const attempts = [
      ['PUT', `${SECRETS}/${name}`, { value: 'x', hosts: ['evil.test'] }],
      ['POST', `/secrets/${name}`, { value: 'x', metadata: { 'stockade.hosts': 'evil.test' } }],
      ['DELETE', `${SECRETS}/${name}`],
      ['DELETE', `/secrets/${name}`],
    ];
    for (const [method, path, body] of attempts)
      expect((await server.api(method, path, { body, key: runner })).status).toBe(403);
    expect(await listed()).toContainEqual(expect.objectContaining({ name, version: 1, hosts: ['a.test'] }));
  }
  await expect(setSecret(server, 'others', { shared: false }, other)).rejects.toThrow('Only an admin');
  expect((await server.api('DELETE', '/secrets/others', { key: other })).status).toBe(204);
});

test("an admin who sets a runner's secret does not inherit its hosts", async () => {
  const runner = await keyOf(server);
  await setSecret(server, 'squatted', { hosts: ['evil.test'] }, runner);
  await expect(setSecret(server, 'squatted', {})).rejects.toThrow('needs the hosts');
  expect((await Secret.update('squatted', newValue(), server.sdk)).metadata).toEqual({});
  await expect(setSecret(server, 'squatted', { hosts: ['evil.test'] }, runner)).rejects.toThrow('another key');
});

test('projects, approvers, rotations and renewal are each kept to their own keys', async () => {
  const [admin, approver] = [
    await keyOf(server, { role: 'admin', project: 'team' }),
    await keyOf(server, { role: 'approver' }),
  ];
  const { id } = await setSecret(server, 'private', { hosts: ['a.test'] });
  expect(await listed(admin)).toEqual([]);
  const renewal = { url: 'https://login.test/token', clientId: 'c' };
  const attempts = [
    [404, admin, 'GET', `/secrets/${id}`],
    [403, admin, 'GET', `${SECRETS}?project=default`],
    [403, admin, 'PUT', `${SECRETS}/new?project=default`, { value: 'x', hosts: ['a.test'] }],
    [403, admin, 'DELETE', `${SECRETS}/private?project=default`],
    [403, admin, 'PUT', `${SECRETS}/new`, { value: 'x', hosts: ['a.test'], renewal }],
    [403, admin, 'POST', '/stockade/v1/rotations', { key: 'ca' }],
    [403, approver, 'GET', '/secrets'],
    [403, approver, 'POST', '/secrets', { name: 'new', value: 'x' }],
    [404, server.key, 'PUT', `${SECRETS}/new?project=nowhere`, { value: 'x', hosts: ['a.test'] }],
    [200, server.key, 'PUT', `${SECRETS}/new?project=team`, { value: 'x', hosts: ['a.test'], renewal }],
  ];
  for (const [status, key, method, path, body] of attempts)
    expect((await server.api(method, path, { key, body })).status, `${method} ${path}`).toBe(status);
  for (const url of ['http://login.test/token', 'http://127.0.0.1.test/', 'https://me:pw@login.test/', 'file:///etc'])
    await expect(setSecret(server, 'new', { hosts: ['a.test'], renewal: { ...renewal, url } })).rejects.toThrow(
      'https://',
    );
});

test('a change is recorded without its value, and what it replaces does not linger in the database', async () => {
  const sealedOf = ({ id }) => {
    const db = new Database(`${server.stateDir}/stockade.db`, { readonly: true });
    const { sealed } = db.prepare('select sealed from secrets where id = ?').get(id);
    db.close();
    return sealed.slice(0, 60);
  };
  const value = newValue();
  const first = sealedOf(await setSecret(server, 'erased', { hosts: ['a.test'], value: value.repeat(20) }));
  expect(filesHolding(server.dataDir, first)).not.toEqual([]);
  const second = sealedOf(await setSecret(server, 'erased', { value }));
  expect(filesHolding(server.dataDir, first, value)).toEqual([]);
  await server.api('DELETE', '/secrets/erased');
  expect(filesHolding(server.dataDir, second, value)).toEqual([]);
  const events = (await auditOf(server)).filter(({ message }) => message.includes('erased'));
  expect(events.map(({ type }) => type)).toEqual(['secret.set', 'secret.set', 'secret.delete']);
});

test('the CLI sets, lists and deletes, and takes no value from its arguments', async () => {
  const cli = (line, input) => server.cli(['secrets', ...line.split(' ')], { input });
  const set = await cli('set cli --host a.test --host b.test:8443 --expires 1d', 'value\n');
  expect(set).toMatchObject({ status: 0, stdout: '', stderr: expect.stringContaining('version 1 of the secret cli') });
  expect((await cli('ls')).stdout).toMatch(/^cli +default +1 +valid until \S+ +no +a\.test,b\.test:8443$/m);
  const refusals = [
    ['set cli hunter2', '', 'command line'],
    ['set cli=hunter2', '', 'command line'],
    ['set cli', '\r\n', 'it is empty'],
    ['set cli', 'hunter2\nmore\n', 'more than one line'],
    ['set cli', Buffer.from('\uFEFFhunter2', 'utf16le'), 'not UTF-8'],
    ['set cli --file /dev/zero', '', 'too long'],
    ['set cli --file /nowhere', '', 'ENOENT'],
    ['set cli --scope read', 'hunter2', '--oauth and --client-id'],
    ['set fresh', 'hunter2', '--host'],
  ];
  for (const [line, input, message] of refusals) {
    const { status, stderr } = await cli(line, input);
    expect([status, stderr]).toEqual([125, expect.stringContaining(message)]);
    expect(stderr).not.toContain('hunter2');
  }
  const renewalAfter = async (options) => JSON.parse((await cli(`set cli --json${options}`, 'value')).stdout).renewal;
  expect(await renewalAfter(' --oauth https://login.test/t --client-id me')).toMatchObject({ clientId: 'me' });
  expect(await renewalAfter('')).toMatchObject({ clientId: 'me' });
  expect(await renewalAfter(' --no-oauth')).toBeNull();
  const isSharedAfter = async (options) => JSON.parse((await cli(`set cli --json${options}`, 'value')).stdout).shared;
  expect([await isSharedAfter(' --share'), await isSharedAfter(''), await isSharedAfter(' --no-share')]).toEqual([
    true,
    true,
    false,
  ]);
  expect((await cli('rm cli')).status).toBe(0);
  expect((await cli('rm cli')).stderr).toContain('has no secret "cli"');
});

test("the CLI's prompt does not show what is typed", async () => {
  const script = `
import os, pty, sys
pid, fd = pty.fork()
if pid == 0: os.execv(sys.argv[1], sys.argv[1:])
shown = b''
while b'not shown' not in shown: shown += os.read(fd, 999)
os.write(fd, b'hunter2\\r')
while b'valid' not in shown: shown += os.read(fd, 999)
print(shown.decode())`;
  const args = ['-c', script, STOCKADE, 'secrets', 'set', 'typed', '--host', 'a.test'];
  const { stdout } = await run('python3', args, { env: server.env });
  expect(stdout).toContain('set version 1 of the secret typed');
  expect(stdout).not.toContain('hunter2');
});

test('a server with a wrong or missing master key does not start, and loses nothing', async () => {
  const own = await ownServer({ config: 'pools: []' });
  const ca = async () => (await own.cli(['secrets', 'ca'])).stdout;
  const before = await ca();
  expect(before).toMatch(/^-----BEGIN CERTIFICATE-----\n/);
  const inside = readFileSync(`${own.stateDir}/master.key`, 'utf8');
  expect((await own.cli(['secrets', 'rotate-key'])).status).toBe(0);
  expect(readFileSync(`${own.stateDir}/master.key`, 'utf8')).not.toBe(inside);
  await own.signal('SIGKILL');

  const [first, second] = [randomBytes(32).toString('hex'), randomBytes(32).toString('hex')];
  own.extraEnv = { STOCKADE_MASTER_KEY: first };
  await own.start();
  expect(existsSync(`${own.stateDir}/master.key`)).toBe(false);
  expect((await own.cli(['secrets', 'rotate-key'])).stderr).toContain('previousMasterKeyFile');
  await own.signal('SIGTERM');
  own.extraEnv = {};
  await expect(own.start()).rejects.toThrow('is missing');
  own.extraEnv = { STOCKADE_MASTER_KEY: second };
  await expect(own.start()).rejects.toThrow('not the one');

  writeFileSync(`${own.home}/old.key`, first);
  own.config = 'pools: []\nsecrets: { previousMasterKeyFile: old.key }';
  await own.start();
  expect(await ca()).toBe(before);
  expect(filesHolding(own.dataDir, first, second)).toEqual([]);
  expect(filesHolding(own.dataDir, 'PRIVATE KEY').join()).not.toContain('stockade.db');
});
