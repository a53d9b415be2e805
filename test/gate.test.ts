import { createHash, randomBytes } from 'node:crypto';
import { createServer as createHttp2Server } from 'node:http2';
import { createServer } from 'node:net';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { auditOf, output, residentBytes, sandboxOn, useServer } from './support/fixtures.ts';
import { python, talk } from './support/guest-clients.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useListener, useUpstream } from './support/upstream.ts';

const SECRET = `s3cr3t/${randomBytes(12).toString('hex')}`;
const BULK = randomBytes(20_000_000);
const HUGE_REPEATS = 100;
const sha = (bytes) => createHash('sha256').update(bytes).digest('hex');
const streams = [];

function answer(response, { url, headers, body }) {
  const echoed = JSON.stringify({ url, headers });
  if (url.endsWith('/bulk')) response.end(BULK);
  else if (url.endsWith('/huge')) Readable.from(Array(HUGE_REPEATS).fill(BULK)).pipe(response);
  else if (url.endsWith('/sum')) response.end(sha(body));
  else if (url.includes('/echo')) response.writeHead(200, { 'X-Echo': echoed }).end(echoed);
  else if (url.endsWith('/gzip')) response.writeHead(200, { 'Content-Encoding': 'gzip' }).end(gzipSync(echoed));
  else if (url.endsWith('/encoded')) response.end(Buffer.from(echoed).toString('base64'));
  else if (url.endsWith('/stream')) streams.push(response.writeHead(200)) && response.write('first\n');
  else if (url.endsWith('/cut')) response.write('half', () => response.destroy(new Error('cut')));
  else response.end('ok');
}

const authority = useAuthority();
const names = ['tunnel.test', '*.wild.test', 'api.test', 'bearer.test', 'basic.test', 'header.test', 'place.test'];
const web = await useUpstream({ answer });
const tls = await useUpstream({ answer, tls: authority.issue(...names) });
const impostor = await useUpstream({ answer, tls: useAuthority().issue('impostor.test') });
const heard = [];
const talker = await useListener(
  createServer({ allowHalfOpen: true }, (socket) => {
    socket.write('hello\n');
    socket.on('data', (bytes) => heard.push(bytes) && socket.write(bytes)).on('end', () => socket.end('bye\n'));
  }),
);
const grpc = await useListener(
  createHttp2Server().on('stream', (stream) => {
    stream.respond({ ':status': 200 }, { waitForTrailers: true });
    stream.once('wantTrailers', () => stream.sendTrailers({ 'grpc-status': '0' })).pipe(stream);
  }),
);
for (const { server } of [web, tls]) {
  new WebSocketServer({ server }).on('connection', (socket, { headers }) =>
    socket.on('message', (text) => socket.send(`${text} ${headers.authorization}`)),
  );
}

const server = useServer({
  config: `
pools: []
trust: [${authority.path}]
defaultPolicy: agent
policies:
  agent: &agent
    network:
      - { allow: "plain.test:80", via: "${web.via}" }
      - { allow: "tunnel.test:443", via: "${tls.via}" }
      - { allow: "*.wild.test:443", via: "${tls.via}" }
      - { deny: old.wild.test }
      - { allow: "talk.test:25", via: "${talker.via}" }
      - { allow: "gone.test", via: "127.0.0.1:1" }
      - { allow: "api.test:443", methods: [GET, PUT], paths: ["/open/**"], via: "${tls.via}" }
      - { allow: "api.test:80", methods: [GET, PUT], paths: ["/open/**"], via: "${web.via}" }
      - { allow: "grpc.test:50051", paths: ["/echo.Echo/*"], via: "${grpc.via}" }
      - { allow: "bearer.test:443", credential: { secret: token, as: bearer }, via: "${tls.via}" }
      - { allow: "basic.test:443", credential: { secret: token, as: basic, user: bot }, via: "${tls.via}" }
      - { allow: "header.test:443", credential: { secret: token, as: header, header: X-Key }, via: "${tls.via}" }
      - { allow: "place.test:443", credential: { secret: token, as: placeholder, placeholder: THE_KEY }, via: "${tls.via}" }
      - { allow: "impostor.test:443", credential: { secret: token, as: bearer }, via: "${impostor.via}" }
      - { allow: "unpinned.test", credential: { secret: token, as: bearer } }
  tiny: { <<: *agent, limits: { memory: 64MiB } }
  locked: { <<: *agent, filesystem: { root: read-only, sudo: false } }
`,
});

let sandbox;
beforeAll(async () => {
  const hosts = ['bearer', 'basic', 'header', 'place', 'impostor', 'unpinned'].flatMap((name) => [
    '--host',
    `${name}.test`,
  ]);
  expect(await server.cli(['secrets', 'set', 'token', ...hosts], { input: SECRET })).toMatchObject({ status: 0 });
  sandbox = await server.create({ timeoutMs: 600_000 });
  await sandbox.files.write('upstream.pem', authority.pem);
});
beforeEach(() => {
  for (const list of [web.received, tls.received, heard, streams]) list.length = 0;
});

const curl = (args) => attempt(sandbox, `curl -sS -m 10 ${args}`);
const body = async (args) => (await curl(args)).stdout;
const entries = (type) => auditOf(server, `sandbox=${sandbox.sandboxId}&type=${type}&order=desc`);
const nothingArrived = () => expect([...web.received, ...tls.received]).toEqual([]);

describe('a connection that is allowed as a whole', () => {
  test('is carried with the certificate of the server itself, with no proxy variable', async () => {
    const whose = "-o /dev/null -w '%{certs}' --cacert upstream.pem https://tunnel.test/";
    expect(await body(whose)).toContain('Issuer:CN = test ca');
    expect(await output(sandbox, 'env | grep -ci proxy || true')).toBe('0\n');
    expect(await body('--cacert upstream.pem https://a.wild.test/')).toBe('ok');
  });

  test('carries a protocol whose server speaks first, and each direction ends by itself', async () => {
    const script = `s = socket.create_connection(("talk.test", 25)); f = s.makefile("rb")
print(f.readline()); s.sendall(b"ping"); print(f.read(4)); s.shutdown(socket.SHUT_WR); print(f.read())`;
    expect(await python(sandbox, script)).toBe("b'hello\\n'\nb'ping'\nb'bye\\n'\n");
  });

  test('is on record with its rule and its byte counts', async () => {
    await talk(sandbox, 'talk.test', 25, '\x01'.repeat(1000));
    const end = await until(
      async () => (await entries('network.end')).find(({ details }) => details.bytesSent === 1000),
      'the end',
    );
    expect(end.details).toMatchObject({ host: 'talk.test', port: 25, rule: 'network[4]', bytesReceived: 1010 });
    expect((await entries('network.allow'))[0].details).toMatchObject({ port: 25, decision: { rule: 'network[4]' } });
  });

  test('cannot name another site in its TLS hello, or none', async () => {
    const hello = (
      name,
    ) => `try: ssl._create_unverified_context().wrap_socket(socket.create_connection(("tunnel.test", 443)), server_hostname=${name})
except ssl.SSLError as error: print(error.reason)`;
    const before = tls.connections;
    expect(await python(sandbox, hello('"other.test"'))).toBe('TLSV1_ALERT_ACCESS_DENIED\n');
    expect(await python(sandbox, hello('"tunnel.test:443"'))).toBe('TLSV1_ALERT_ACCESS_DENIED\n');
    expect(await python(sandbox, hello('None'))).toBe('TLSV1_ALERT_ACCESS_DENIED\n');
    expect(tls.connections).toBe(before);
    expect((await entries('network.violation'))[2].message).toContain('its TLS hello names "other.test"');
  });

  test('cannot name another site in any of its plain requests', async () => {
    const get = (host) => `GET / HTTP/1.1\r\nHost: ${host}\r\n\r\n`;
    const replies = await talk(sandbox, 'plain.test', 80, get('plain.test') + get('other.test'));
    expect(replies.match(/HTTP\/1.1 \d+/g)).toEqual(['HTTP/1.1 200', 'HTTP/1.1 400']);
    for (const odd of [
      `\r\n${get('other.test')}`,
      get('other.test').toLowerCase(),
      'GET http://other.test/ HTTP/1.1\r\nHost: plain.test\r\n\r\n',
    ])
      expect(await talk(sandbox, 'plain.test', 80, odd)).toMatch(/^HTTP\/1.1 400/);
    expect(web.received.map(({ headers }) => headers.host)).toEqual(['plain.test']);
  });

  test('cannot pass for another protocol until its request line is out', async () => {
    const script = `s = socket.create_connection(("talk.test", 25)); s.recv(6); s.sendall(b"GET "); time.sleep(0.5)
s.sendall(b"/ HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n")
try:
  while s.recv(99): pass
except ConnectionResetError: print("reset")`;
    expect(await python(sandbox, script)).toBe('reset\n');
    expect(Buffer.concat(heard).toString()).toBe('GET ');
  });

  test('works for a client that is slow to speak', async () => {
    const script = `s = socket.create_connection(("plain.test", 80)); time.sleep(1)
s.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n"); print(s.makefile().read()[-2:])`;
    const before = web.connections;
    expect([await python(sandbox, script), web.connections - before]).toEqual(['ok\n', 1]);
  });

  test('says so when the server is not there', async () => {
    expect(await body('http://gone.test/')).toBe('stockade: The gate could not reach gone.test:80: ECONNREFUSED\n');
  });
});

describe('what no rule allows', () => {
  test.each(['nowhere.test', 'old.wild.test', 'wild.test', 'tunnel.test.evil.test'])(
    '%s does not resolve, and the log has why',
    async (name) => {
      expect((await curl(`https://${name}/`)).stderr).toContain('Could not resolve host');
      expect((await entries('network.deny'))[0]).toMatchObject({
        details: { host: name },
        message: expect.stringContaining('policy "agent"'),
      });
    },
  );

  test('another port, and a bare address, are refused with the rule to add', async () => {
    expect(await body('http://plain.test:8080/')).toContain('allow: "plain.test:8080"');
    expect(await body('http://[2001:db8::7]/')).toContain('denied by policy "agent"');
    expect(await body(`http://203.0.113.7:${web.port}/`)).toContain('denied by policy "agent"');
    expect((await server.cli(['logs', sandbox.sandboxId])).stdout).toContain('plain.test:8080');
    nothingArrived();
  });

  test('UDP and ICMP fail at once, and loopback still works', async () => {
    const script = `def tried(what):
  try: what(); return "sent"
  except OSError as error: return errno.errorcode[error.errno]
udp = socket.socket(type=socket.SOCK_DGRAM)
print(tried(lambda: udp.sendto(b"x", ("tunnel.test", 443))), tried(lambda: udp.sendto(b"x", ("203.0.113.7", 53))),
  tried(lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM, 1)), tried(lambda: udp.sendto(b"x", ("127.0.0.1", 9))))`;
    expect(await python(sandbox, script)).toBe('EPERM EPERM EPERM sent\n');
  });

  test("a server of the guest's own on the same port does not catch its outbound traffic", async () => {
    const own = await sandbox.commands.run('python -m http.server 80', { background: true });
    await until(async () => (await body('http://localhost/')).includes('Directory listing'), 'the server');
    expect(await body('http://plain.test/')).toBe('ok');
    await own.kill();
  });
});

describe.each([
  ['HTTP/1.1 in clear', 'http://api.test', web, '1.1'],
  ['HTTP/1.1 over TLS', '--http1.1 https://api.test', tls, '1.1'],
  ['HTTP/2', '--http2 https://api.test', tls, '2.0'],
])('requests in %s', (_, origin, mock, version) => {
  test('pass unchanged if they are allowed', async () => {
    const target = '/open/a%20b/%C3%A9?x=%2F&x=+y&z';
    await body(
      `-X PUT -H 'X-Odd: a  b' -H 'Authorization: mine' -H 'Cookie: a=1; b=2' --data-binary $'\\xff\\r\\n' ${origin}'${target}'`,
    );
    const headers = { 'x-odd': 'a  b', authorization: 'mine', cookie: 'a=1; b=2', 'content-length': '3' };
    expect(mock.received).toMatchObject([
      { method: 'PUT', url: target, httpVersion: version, headers, body: Buffer.of(255, 13, 10) },
    ]);
    const added = Object.keys(mock.received[0].headers).filter((name) => !(name in headers) && name[0] !== ':');
    expect(added.filter((name) => !/^(host|connection)$/.test(name)).sort()).toEqual([
      'accept',
      'content-type',
      'user-agent',
    ]);
  });

  test('are refused by method and by path, with the rule to add', async () => {
    expect(await body(`-X DELETE -w '%{http_code}' ${origin}/open/x`)).toMatch(
      /^stockade: DELETE .*methods: \[DELETE\].*\n403$/s,
    );
    for (const path of ['/shut', '/open/../shut', '/open/%2e%2e/shut', '/open/..;/shut', '/open/..%2fshut'])
      expect(await body(`--path-as-is -o /dev/null -w '%{http_code}' ${origin}'${path}'`), path).toBe('403');
    expect(await body(`-H 'X-HTTP-Method-Override: DELETE' ${origin}/open/x`)).toContain('DELETE');
    expect(await body(`-H 'Host: tunnel.test' ${origin}/open/x`)).toContain('must agree');
    nothingArrived();
  });

  test('carry large bodies whole, both ways', async () => {
    const command = `curl -sS ${origin}/open/bulk | curl -sS -T - ${origin}/open/sum`;
    expect(await output(sandbox, command)).toBe(sha(BULK));
    const end = await until(
      async () => (await entries('network.end')).find(({ details }) => details.path === '/open/bulk'),
      'its end',
    );
    expect(end.details).toMatchObject({ status: 200, bytesReceived: BULK.length });
  });

  test('stream as they come, and a cut shows as one', async () => {
    let seen = '';
    const command = await sandbox.commands.run(`curl -sSN ${origin}/open/stream`, {
      background: true,
      onStdout: (text) => void (seen += text),
    });
    await until(() => seen === 'first\n', 'the first line');
    streams[0].end('last\n');
    expect((await command.wait()).stdout).toBe('first\nlast\n');
    expect((await curl(`${origin}/open/cut`)).exitCode).not.toBe(0);
  });

  test('end upstream when the guest hangs up', async () => {
    await curl(`-m 1 ${origin}/open/stream`);
    await until(() => (streams[0].stream ?? streams[0]).destroyed, 'the server to see the end');
  });
});

describe('a host with rules for its requests', () => {
  const head = 'PUT /open/x HTTP/1.1\r\nHost: api.test\r\n';
  const smuggled = 'DELETE /shut HTTP/1.1\r\nHost: api.test\r\n\r\n';

  test.each([
    ['two lengths', `${head}Content-Length: 0\r\nContent-Length: 44\r\n\r\n${smuggled}`],
    ['a length and chunks', `${head}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n${smuggled}`],
    ['another coding', `${head}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n`],
    ['a space before a colon', `${head}Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n`],
    ['bare line feeds', 'GET /open/x HTTP/1.1\nHost: api.test\n\n'],
    ['a folded header', `${head}X: a\r\n Host: other.test\r\n\r\n`],
    ['two hosts', `${head}Host: other.test\r\n\r\n`],
    ['a fragment', 'GET /open/x#/../../shut HTTP/1.1\r\nHost: api.test\r\n\r\n'],
    ['CONNECT', 'CONNECT api.test:80 HTTP/1.1\r\nHost: api.test\r\n\r\n'],
    ['an upgrade', `GET /open/x HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\n${smuggled}`],
    [
      'a WebSocket under GET',
      `GET /open/x HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n`,
    ],
    ['another protocol', '\x00\x01\x02\x03'],
  ])('refuses %s', async (_, bytes) => {
    const before = web.connections;
    expect(await talk(sandbox, 'api.test', 80, bytes)).toMatch(/^HTTP\/1.1 40[03]|^reset$/);
    expect(web.connections).toBe(before);
  });

  test('passes over an offer of HTTP/2 in clear, and decides each request of a pipeline', async () => {
    expect(await body('--http2 http://api.test/open/x')).toBe('ok');
    const replies = await talk(sandbox, 'api.test', 80, `${head}\r\n${smuggled}${head}\r\n`);
    expect(replies.match(/HTTP\/1.1 \d+/g)).toEqual(['HTTP/1.1 200', 'HTTP/1.1 403', 'HTTP/1.1 200']);
    expect(web.received.map(({ method, headers }) => [method, headers.upgrade])).toEqual([
      ['GET', undefined],
      ['PUT', undefined],
      ['PUT', undefined],
    ]);
  });

  test('takes a bounded number of requests at once', async () => {
    const script = `const seen = {};
for (let n = 0; n < 11; n++) {
  const session = require("http2").connect("http://grpc.test:50051");
  for (let m = 0; m < 100; m++) session.request({ ":method": "POST", ":path": "/echo.Echo/Say" }).on("response", (h) => {
    seen[h[":status"]] = (seen[h[":status"]] ?? 0) + 1;
    if (seen[200] + seen[429] === 1100 || seen[200] === 1100) console.log(JSON.stringify(seen)) ?? process.exit();
  });
}`;
    expect(JSON.parse(await output(await sandboxOn(server), `node -e '${script}'`))).toEqual({ 200: 1024, 429: 76 });
  });

  test('carries gRPC: HTTP/2 in clear, both ways at once, with trailers', async () => {
    const script = `const s = require("http2").connect("http://grpc.test:50051"), r = s.request({ ":method": "POST", ":path": "/echo.Echo/Say" });
r.write("a"); r.once("data", (d) => r.end(d + "b")).on("data", (d) => console.log(String(d))).on("trailers", (t) => console.log(t["grpc-status"])).on("close", () => s.close())`;
    expect(await output(sandbox, `node -e '${script}'`)).toBe('a\nab\n0\n');
  });
});

describe('a secret', () => {
  const own = "-H 'Authorization: Bearer mine' -H 'Cookie: session=mine' -H 'X-Api-Key: mine' -H 'X-Key: mine'";

  test.each([
    ['bearer', { authorization: `Bearer ${SECRET}` }],
    ['basic', { authorization: `Basic ${btoa(`bot:${SECRET}`)}` }],
    ['header', { 'x-key': SECRET }],
  ])("is added as %s, in place of the guest's own", async (name, expected) => {
    for (const version of ['--http1.1', '--http2'])
      expect(await body(`${version} ${own} https://${name}.test/`)).toBe('ok');
    for (const { headers } of tls.received) {
      expect(headers).toMatchObject(expected);
      expect([headers.cookie, headers['x-api-key'], headers.authorization]).toEqual([
        undefined,
        undefined,
        expected.authorization,
      ]);
    }
  });

  test('takes the place of its placeholder in a path and a query', async () => {
    expect(await body("'https://place.test/botTHE_KEY/echo?key=THE_KEY'")).not.toContain(SECRET.slice(7));
    expect(tls.received[0].url).toBe(`/bot${encodeURIComponent(SECRET)}/echo?key=${encodeURIComponent(SECRET)}`);
  });

  test('is masked when the server sends it back: raw, in a header, compressed or in base64', async () => {
    const got = await output(
      sandbox,
      `for v in --http1.1 --http2; do curl -si $v https://bearer.test/echo; curl -s $v --compressed https://bearer.test/gzip; curl -s $v https://bearer.test/encoded | base64 -d -i; done 2>&1 || true`,
    );
    expect(tls.received.length).toBe(6);
    expect(got.match(/"authorization":"Bearer/g).length).toBeGreaterThanOrEqual(6);
    expect(got).not.toContain(SECRET.slice(7));
    expect(tls.received[1].headers['accept-encoding']).not.toContain('zstd');
  });

  test('is not asked back in a transfer coding', async () => {
    await body("--http1.1 -H 'TE: gzip' https://bearer.test/");
    expect(tls.received.map(({ headers }) => headers.te)).toEqual([undefined]);
  });

  test('goes to no server that is not verified, and not in clear to an address that is not pinned', async () => {
    expect(await body('https://impostor.test/')).toMatch(/could not reach impostor.test:443: \w*(CERT|VERIFY)/);
    expect(await body('http://unpinned.test/')).toContain('needs https');
    expect(impostor.received).toEqual([]);
  });

  test('opens a WebSocket, and is masked on it', async () => {
    const script = `const w = new WebSocket("wss://bearer.test/"); w.onopen = () => w.send("hi"); w.onmessage = (m) => { console.log(m.data); w.close() }`;
    expect(await output(sandbox, `node --experimental-websocket -e '${script}'`)).toMatch(
      new RegExp(`^hi Bearer (.)\\1{${SECRET.length - 1}}\n$`),
    );
  });

  test('is in no log', async () => {
    expect(JSON.stringify(await auditOf(server, 'order=desc')) + server.log).not.toContain(SECRET.slice(7));
  });
});

test('a download far larger than memory passes into a small sandbox', async () => {
  const before = residentBytes(server.process.pid);
  const size = await output(await sandboxOn(server, { policy: 'tiny' }), 'curl -sS http://plain.test/huge | wc -c');
  expect(Number(size)).toBe(HUGE_REPEATS * BULK.length);
  expect(residentBytes(server.process.pid) - before).toBeLessThan(150e6);
});

test('a WebSocket works in clear too', async () => {
  const script = `const w = new WebSocket("ws://plain.test/"); w.onopen = () => w.send("hi"); w.onmessage = (m) => { console.log(m.data); w.close() }`;
  expect(await output(sandbox, `node --experimental-websocket -e '${script}'`)).toBe('hi undefined\n');
});

test.each(['agent', 'locked'])("under %s, curl, Python and Node trust the gate's CA with no set-up", async (policy) => {
  const url = 'https://api.test/open/x';
  const clients = [
    `curl -sS ${url}`,
    `python -c 'import urllib.request as r; print(r.urlopen("${url}").read().decode(), end="")'`,
    `python -c 'from pip._vendor import requests; print(requests.get("${url}").text, end="")'`,
    `node -e 'fetch("${url}").then((r) => r.text()).then((t) => process.stdout.write(t))'`,
    ...(policy === 'agent'
      ? [`sudo curl -sS ${url}`, `sudo update-ca-certificates >/dev/null && sudo curl -sS ${url}`]
      : []),
  ];
  expect(await output(await sandboxOn(server, { policy }), clients.join(' && '))).toBe('ok'.repeat(clients.length));
});
