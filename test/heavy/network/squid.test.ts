import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { auditOf, output, ownServer, useServer } from '../../support/fixtures.ts';
import { attempt, run } from '../../support/server.ts';
import { useAuthority, useUpstream } from '../../support/upstream.ts';
import { useDaemon } from './host-programs.ts';

const MARKER = randomBytes(12).toString('hex');
const PASSWORD = `p@ss:${MARKER}`;
const SECRET = randomBytes(16).toString('hex');
const BULK = randomBytes(10_000_000);
const NAMES = ['tunnel.test', 'api.test', 'plain.test'];
const sha = (bytes) => createHash('sha256').update(bytes).digest('hex');

function answer(response, { url, body }) {
  response.end(url === '/bulk' ? BULK : url === '/sum' ? sha(body) : 'ok');
}

// No rule has `via`, and only Squid knows the names, so what arrives here came through it.
const authority = useAuthority();
const web = await useUpstream({ answer, port: 80 });
const tls = await useUpstream({ answer, port: 443, tls: authority.issue(...NAMES) });
const odd = await useUpstream({ answer, port: 8443, tls: authority.issue(...NAMES) });
const squid = useDaemon('proxy');

const configWith = (password) => `
pools: []
trust: [${authority.path}]
gate: { proxy: "http://staff:${encodeURIComponent(password)}@127.0.0.1:3128" }
defaultPolicy: agent
policies:
  agent:
    network:
      - { allow: tunnel.test }
      - { allow: "tunnel.test:8443" }
      - { allow: "tunnel.test:8080" }
      - { allow: "api.test:443", methods: [GET, PUT], credential: { secret: token, as: bearer } }
      - { allow: "plain.test", methods: [GET, PUT] }
`;
const server = useServer({ config: configWith(PASSWORD) });

/** The rules of access are those of Debian's own file, with a login in place of "localhost". */
const SQUID_CONF = `
acl SSL_ports port 443
acl Safe_ports port 80 443 1025-65535
auth_param basic program /usr/lib/squid/basic_ncsa_auth ${squid.dir}/logins
acl staff proxy_auth REQUIRED
http_access deny !Safe_ports
http_access deny CONNECT !SSL_ports
http_access allow staff
http_access deny all
http_port 127.0.0.1:3128
hosts_file ${squid.dir}/hosts
dns_nameservers 127.0.0.1
logformat brief %un %rm %ru %>Hs
access_log stdio:${squid.dir}/access.log brief
cache_log /dev/null
cache deny all
email_err_data on
pid_filename none
pinger_enable off
visible_hostname squid.test
shutdown_lifetime 0 seconds
`;

let sandbox;
beforeAll(async () => {
  writeFileSync(`${squid.dir}/squid.conf`, SQUID_CONF);
  writeFileSync(`${squid.dir}/hosts`, `127.0.0.1 ${NAMES.join(' ')} denied.test\n`);
  writeFileSync(`${squid.dir}/logins`, `staff:${execFileSync('openssl', ['passwd', '-apr1', PASSWORD])}`);
  // The name keeps its shared memory apart from that of any other Squid.
  await squid.start(
    ['squid', '-N', '-d1', '-n', `test${process.pid}`, '-f', `${squid.dir}/squid.conf`],
    'Accepting HTTP',
  );
  const set = await server.cli(['secrets', 'set', 'token', '--host', 'api.test'], { input: SECRET });
  expect(set).toMatchObject({ status: 0 });
  sandbox = await server.create({ timeoutMs: 600_000 });
  await sandbox.files.write('upstream.pem', authority.pem);
});
beforeEach(() => {
  for (const mock of [web, tls]) mock.received.length = 0;
  writeFileSync(`${squid.dir}/access.log`, '');
});

const accessLog = () => readFileSync(`${squid.dir}/access.log`, 'utf8');
const logged = (line) => expect.poll(accessLog, { timeout: 20_000 }).toContain(line);

describe.each([
  ['a tunnel', '--cacert upstream.pem https://tunnel.test', tls, 'CONNECT tunnel.test:443'],
  ['inspected HTTP/1.1', '--http1.1 https://api.test', tls, 'CONNECT api.test:443', `Bearer ${SECRET}`],
  ['inspected HTTP/2', '--http2 https://api.test', tls, 'CONNECT api.test:443', `Bearer ${SECRET}`],
  ['plain HTTP to a host that is allowed as a whole', 'http://tunnel.test', web, 'PUT http://tunnel.test/sum'],
  ['plain HTTP under rules for its requests', 'http://plain.test', web, 'PUT http://plain.test/sum'],
])('%s', (_, origin, mock, line, authorization) => {
  test("goes through Squid with the login, which the server doesn't get", async () => {
    expect(await output(sandbox, `curl -sS ${origin}/bulk | curl -sS -T - ${origin}/sum`)).toBe(sha(BULK));
    expect(
      mock.received.map(({ url, headers }) => [url, headers.authorization, headers['proxy-authorization']]),
    ).toEqual([
      ['/bulk', authorization, undefined],
      ['/sum', authorization, undefined],
    ]);
    await logged(`staff ${line} 200`);
    expect(accessLog()).not.toMatch(/ 40\d$/m);
  });
});

test('plain HTTP from a client that is slow to speak does not become a CONNECT', async () => {
  const request = String.raw`GET /late?a=%%2F HTTP/1.1\r\nHost: tunnel.test\r\nConnection: close\r\n\r\n`;
  const script = `exec 3<>/dev/tcp/tunnel.test/80; sleep 1; printf '${request}' >&3; cat <&3`;
  expect(await output(sandbox, script)).toMatch(/^HTTP\/1.1 200 .*ok/s);
  expect(web.received).toMatchObject([{ url: '/late?a=%2F' }]);
});

test('what the policy denies never reaches Squid', async () => {
  expect((await attempt(sandbox, 'curl -sS http://denied.test/')).stderr).toContain('Could not resolve');
  expect(await output(sandbox, 'curl -sS -X DELETE http://plain.test/')).toContain('denied by policy "agent"');
  await output(sandbox, 'curl -sS http://plain.test/after');
  await logged('/after');
  expect(accessLog()).toBe('staff GET http://plain.test/after 200\n');
});

test("Squid's refusal of a port is final, and is named in the sandbox's logs", async () => {
  expect((await attempt(sandbox, 'curl -sSk https://tunnel.test:8443/')).exitCode).toBe(35);
  await logged('CONNECT tunnel.test:8443 403');
  expect(odd.connections).toBe(0);
  const logs = async () => (await server.cli(['logs', sandbox.sandboxId])).stdout;
  await expect.poll(logs, { timeout: 20_000 }).toContain('did not connect to tunnel.test:8443: it answered 403');
});

async function expectNoLogin(ofServer, password, shown) {
  const forms = [MARKER, btoa(`staff:${password}`)];
  const said = [shown, unescape(shown), ofServer.log, JSON.stringify(await auditOf(ofServer))].join('\n');
  expect(forms.filter((form) => said.includes(form))).toEqual([]);
  const search = ['-rlaF', ...forms.flatMap((form) => ['-e', form]), ofServer.dataDir];
  expect(await run('grep', search)).toMatchObject({ status: 1, stdout: '' });
}

test("the login is in no log, and not on Squid's error pages as the guest sees them", async () => {
  const trace = "-H 'Max-Forwards: 0' -X TRACE http://tunnel.test/";
  const page = await output(sandbox, `curl -si http://tunnel.test:8080/; curl -si ${trace}; env`);
  expect(page).toContain('ERR_CONNECT_FAIL');
  await expectNoLogin(server, PASSWORD, page);
});

test('a wrong login is reported as the answer of the proxy, and is in no log', async () => {
  const wrong = `wrong${MARKER}`;
  const other = await ownServer({ config: configWith(wrong) });
  const script = 'curl -si https://plain.test/; curl -si http://plain.test/';
  const shown = await output(await other.create(), script);
  expect(shown).toContain('The proxy 127.0.0.1:3128 did not connect to plain.test:443: it answered 407');
  expect([...web.received, ...tls.received]).toEqual([]);
  await expectNoLogin(other, wrong, shown);
});
