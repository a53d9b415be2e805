import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { Secret } from 'e2b';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { filesHolding, keyOf, newValue, setSecret } from './support/secrets.ts';
import { until } from './support/server.ts';
import { useAuthority, useListener, useUpstream } from './support/upstream.ts';

const authority = useAuthority();
const tls = authority.issue('api.test', 'id.test', 'own.test', 'other.test', 'login.test', '127.0.0.1');
const api = await useUpstream({ tls, answer: (response, { headers }) => response.end(`got ${headers.authorization}`) });
const issued = [];
function issueToken(response) {
  issued.push({ access_token: newValue(), refresh_token: newValue(), expires_in: 3600 });
  response.end(JSON.stringify(issued.at(-1)));
}
const login = await useUpstream({ tls, answer: issueToken });
const impostor = await useUpstream({ tls: useAuthority().issue('127.0.0.1'), answer: issueToken });
const proxied = [];
const proxy = await useListener(
  createServer().on('connect', ({ url }, socket) => {
    proxied.push(url);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(login.port, '127.0.0.1').on('error', () => {})).pipe(socket);
  }),
);

const server = useServer({
  config: `
pools: []
trust: [${authority.path}]
gate: { proxy: "http://${proxy.via}" }
defaultPolicy: coder
policies:
  coder:
    network:
      - { allow: api.test, via: "${api.via}", credential: { secret: forge, as: bearer } }
      - { allow: id.test, via: "${api.via}", credential: { identity: "https://id.test", as: bearer } }
      - { allow: own.test, via: "${api.via}" }
      - { allow: other.test, via: "${api.via}" }`,
});
const hosts = ['api.test'];

/** What the guest saw, and the bearer token that the mock got, or null if it got no request. */
async function call(sandbox, host = 'api.test', options = '') {
  const before = api.received.length;
  const seen = await output(sandbox, `curl -sS ${options} https://${host}/`);
  const [request] = api.received.slice(before);
  return { seen, sent: request ? request.headers.authorization?.replace('Bearer ', '') : null };
}

const refused = (why) => ({ seen: expect.stringContaining(why), sent: null });
const bearing = (host, token) => ({
  rules: { [host]: [{ transform: { headers: { Authorization: `Bearer ${token}` } } }] },
});

test('a running sandbox follows a secret through its versions, expiry and deletion', async () => {
  const sandbox = await sandboxOn(server);
  expect(await call(sandbox)).toEqual(refused('stockade secrets set forge --host api.test'));
  await server.cli(['secrets', 'set', 'forge', '--host', 'api.test'], { input: '\uFEFFfrom-windows\r\n' });
  expect(await call(sandbox)).toEqual({ seen: 'got Bearer ************', sent: 'from-windows' });
  const { value } = await setSecret(server, 'forge', { expiresInMs: 3_600_000 });
  expect((await call(sandbox)).sent).toBe(value);
  await setSecret(server, 'forge', { expiresInMs: 1 });
  expect(await call(sandbox)).toEqual(refused('has expired'));
  await setSecret(server, 'forge', { hosts: ['api.test:8443'] });
  expect(await call(sandbox)).toEqual(refused('may not go to api.test, port 443'));
  await server.cli(['secrets', 'rm', 'forge']);
  expect(await call(sandbox)).toEqual(refused('no admin has set'));
});

test('an access token comes from a verified endpoint, and its new refresh token outlives kill -9', async () => {
  const sandbox = await sandboxOn(server);
  const renewal = { grant: 'refresh_token', clientId: 'agent', clientSecret: newValue() };
  await setSecret(server, 'forge', { hosts, renewal: { ...renewal, url: `https://${impostor.via}/token` } });
  expect(await call(sandbox)).toEqual(refused('cannot be renewed'));
  await setSecret(server, 'forge', { renewal: { ...renewal, url: 'https://misnamed.test/token' } });
  expect(await call(sandbox)).toEqual(refused('ERR_TLS_CERT_ALTNAME_INVALID'));
  expect([impostor.received, login.received]).toEqual([[], []]);
  const { value } = await setSecret(server, 'forge', { renewal: { ...renewal, url: 'https://login.test/token' } });
  for (const _ of [1, 2]) expect((await call(sandbox)).sent).toBe(issued[0].access_token);
  await server.signal('SIGKILL');
  await server.start();
  expect((await call(sandbox)).sent).toBe(issued[1].access_token);
  expect(proxied).toEqual(['misnamed.test:443', 'login.test:443', 'login.test:443']);
  expect(login.received[0]).toMatchObject({ url: '/token', headers: { host: 'login.test' } });
  const spent = login.received.map(({ body }) => new URLSearchParams(String(body)).get('refresh_token'));
  expect(spent).toEqual([value, issued[0].refresh_token]);
  const values = [value, renewal.clientSecret, ...issued.flatMap((reply) => [reply.access_token, reply.refresh_token])];
  expect(filesHolding(server.dataDir, ...values)).toEqual([]);
});

test('the master key and the CA rotate under a running sandbox', async () => {
  const { value } = await setSecret(server, 'forge', { hosts, renewal: null });
  const sandbox = await sandboxOn(server);
  const cli = async (...args) => {
    const { status, stdout, stderr } = await server.cli(args);
    expect(status, stderr).toBe(0);
    return stdout;
  };
  const oldRoot = await cli('secrets', 'ca');
  const script = `
import os, ssl, time, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
fetch = lambda: urllib.request.urlopen('https://api.test/', context=context).status
print(fetch(), flush=True)
while not os.path.exists('go'): time.sleep(0.05)
print(fetch())`;
  await sandbox.files.write('waits.py', script);
  const waiting = await sandbox.commands.run('python3 waits.py', { background: true });
  await until(() => waiting.stdout, 'Python to load the old root');
  await cli('secrets', 'rotate-key');
  await cli('secrets', 'rotate-ca');
  await sandbox.files.write('go', '');
  expect((await waiting.wait()).stdout).toBe('200\n200\n');
  const bundle = await output(sandbox, 'cat "$SSL_CERT_FILE"');
  expect([bundle.includes(await cli('secrets', 'ca')), bundle.includes(oldRoot)]).toEqual([true, false]);

  // Git has GnuTLS, which builds chains in its own way.
  await sandbox.files.write('old.pem', oldRoot);
  for (const trust of ['', 'GIT_SSL_CAINFO=old.pem']) {
    const before = api.received.length;
    await output(sandbox, `${trust} git ls-remote https://api.test/repo || true`);
    expect(api.received.length, trust).toBeGreaterThan(before);
  }

  const useKey = (secrets) => writeFileSync(server.configPath, `${server.config}\nsecrets: ${secrets}`);
  for (const name of ['a', 'b']) writeFileSync(`${server.home}/${name}`, name.repeat(64));
  useKey('{ masterKeyFile: a }');
  await cli('reload');
  useKey('{ masterKeyFile: b }');
  expect((await server.cli(['reload'])).stderr).toContain('not the one');
  useKey('{ masterKeyFile: b, previousMasterKeyFile: a }');
  await cli('reload');
  await server.signal('SIGKILL');
  server.config += '\nsecrets: { masterKeyFile: b }';
  await server.start();
  expect((await call(sandbox)).sent).toBe(value);
});

test('each request gets its own identity token, which verifies against the published keys', async () => {
  const apiKey = await keyOf(server);
  const iamFor = (audience) => ({ tokens: { mine: Secret.iamToken({ audience, tokenType: 'JWT-SVID' }) } });
  const network = bearing('own.test', `\${e2b.identity.tokens.mine}`);
  const sandbox = await sandboxOn(server, { apiKey, network, iam: iamFor('chosen') });
  const calls = [await call(sandbox, 'id.test')];
  expect((await server.cli(['secrets', 'rotate-key', '--identity'])).status).toBe(0);
  calls.push(await call(sandbox, 'id.test'), await call(sandbox, 'own.test'));
  const keys = createRemoteJWKSet(new URL(`${server.url}/stockade/v1/jwks.json`));
  const subject = `spiffe://127.0.0.1/project/default/sandbox/${sandbox.sandboxId}`;
  const claims = await Promise.all(
    calls.map(async ({ sent }) => (await jwtVerify(sent, keys, { issuer: server.url, subject })).payload),
  );
  const granted = { aud: 'https://id.test', granted_by: 'policy', policy: 'coder' };
  expect(claims).toMatchObject([granted, granted, { aud: 'chosen', granted_by: 'caller' }]);
  expect(new Set(claims.map(({ jti }) => jti)).size).toBe(3);
  for (const { seen } of calls) expect(seen).toMatch(/^got Bearer \*+$/);
  await expect(server.create({ apiKey, network, iam: iamFor('https://id.test') })).rejects.toThrow('A policy grants');
});

test('a runner key cannot send a secret to a host that the secret does not list', async () => {
  const apiKey = await keyOf(server);
  await setSecret(server, 'forge', { hosts: ['api.test', 'own.test'], renewal: null });
  const value = newValue();
  await Secret.create('shared', value, { ...server.sdk, metadata: { 'stockade.hosts': 'own.test' } });
  await setSecret(server, 'kept', { hosts: ['own.test'] });
  const to = (host, name) => bearing(host, Secret.fill(name));
  await expect(server.create({ apiKey, network: to('other.test', 'shared') })).rejects.toThrow(
    'may not go to other.test',
  );
  await expect(server.create({ apiKey, network: to('own.test', 'forge') })).rejects.toThrow('A policy names');
  await expect(server.create({ apiKey, network: to('own.test', 'kept') })).rejects.toThrow('is not shared');
  const sandbox = await sandboxOn(server, { apiKey, network: to('own.test', 'shared') });
  await expect(sandbox.updateNetwork(to('other.test', 'shared'))).rejects.toThrow('may not go to other.test');
  expect((await call(sandbox, 'own.test')).sent).toBe(value);
  // This one is tunnelled, so the guest meets the mock's own certificate.
  expect((await call(sandbox, 'other.test', '--insecure')).sent).toBeUndefined();
  await setSecret(server, 'shared', { hosts: ['elsewhere.test'] });
  expect(await call(sandbox, 'own.test')).toEqual(refused('may not go to own.test'));
});

test("no secret's value is in a sandbox, a log, a reply or the data directory", async () => {
  const [apiKey, value] = [await keyOf(server), newValue()];
  await Secret.create('mine', value, { ...server.sdk, apiKey });
  const network = bearing('own.test', Secret.fill('mine'));
  await expect(server.create({ apiKey: await keyOf(server), network })).rejects.toThrow('only the key that set it');
  const sandbox = await sandboxOn(server, { apiKey, network });
  const { seen, sent } = await call(sandbox, 'own.test');
  expect(sent).toBe(value);
  const inside = 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rhas v- /run /tmp /home /root /etc; true';
  const shown = [
    ...[
      seen,
      server.log,
      await output(sandbox, inside, { user: 'root' }),
      await sandbox.getInfo(),
      await auditOf(server),
    ],
    ...[await server.cli(['logs', sandbox.sandboxId]), await server.cli(['secrets', 'ls', '--json'])],
  ];
  expect(JSON.stringify(shown)).not.toContain(value);
  expect(filesHolding(server.dataDir, value, Buffer.from(value).toString('hex'), btoa(value).slice(0, 40))).toEqual([]);
});
