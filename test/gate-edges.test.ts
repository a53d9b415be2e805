import { randomBytes } from 'node:crypto';
import { constants, createServer as createHttp2Server, createSecureServer } from 'node:http2';
import { createServer } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { beforeAll, beforeEach, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { python, talk } from './support/guest-clients.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useListener, useUpstream } from './support/upstream.ts';

const SECRET = `secret-${randomBytes(12).toString('hex')}`;
const authority = useAuthority();
const certificate = authority.issue('raw.test', 'h2.test', 'key.test', 'old.test');

/** Each test says what the servers do with the head of a request in HTTP/1, or with a stream of HTTP/2. */
let onHead;
let onStream;
const byHand = (socket) =>
  socket.on('error', () => {}).on('data', (bytes) => bytes.includes(' HTTP/1.1\r\n') && onHead(socket, String(bytes)));
const streamed = (stream) => onStream(stream.on('error', () => {}));
const raw = await useListener(createServer(byHand));
const rawTls = await useListener(createTlsServer(certificate, byHand));
const h2 = await useListener(createSecureServer(certificate).on('stream', streamed));
const h2c = await useListener(createHttp2Server().on('stream', streamed));
const keyed = await useUpstream({ tls: certificate });
const old = await useUpstream({ tls: { ...certificate, maxVersion: 'TLSv1.2' } });
const six = await useUpstream({ tls: authority.issue('2001:db8::1'), host: '::1' });
new WebSocketServer({ server: keyed.server }).on('connection', (socket) =>
  socket.on('message', (text) => socket.send(String(text).replace('KEY', SECRET))),
);

const server = useServer({
  config: `
pools: []
trust: [${authority.path}]
defaultPolicy: agent
policies:
  agent:
    network:
      - { allow: "raw.test:80", via: "${raw.via}", paths: ["/**"] }
      - { allow: "raw.test:443", via: "${rawTls.via}", paths: ["/**"] }
      - { allow: "whole.test:80", via: "${raw.via}" }
      - { allow: "old.test:443", via: "${old.via}", paths: ["/**"] }
      - { allow: "misnamed.test:443", via: "${keyed.via}", paths: ["/**"] }
      - { allow: "[2001:db8::1]:443", via: "[::1]:${six.port}", paths: ["/**"] }
      - { allow: "h2.test:443", via: "${h2.via}", paths: ["/**"] }
      - { allow: "h2c.test:50051", via: "${h2c.via}" }
      - { allow: "key.test:443", via: "${keyed.via}", methods: [POST, WEBSOCKET], credential: { secret: token } }
      - { allow: "key.test:443", via: "${keyed.via}", methods: [DELETE] }
      - { ask: "key.test:443", via: "${keyed.via}", methods: [PATCH] }
`,
});

let sandbox;
beforeAll(async () => {
  await server.cli(['secrets', 'set', 'token', '--host', 'key.test'], { input: SECRET });
  sandbox = await server.create({ timeoutMs: 600_000 });
});
beforeEach(() => void keyed.received.splice(0));

const HTTP1 = ['http://raw.test', '--http1.1 https://raw.test'];
const EVERY_WAY = [...HTTP1, '--http2 https://raw.test'];
const curl = (args) => attempt(sandbox, `curl -sS -m 20 ${args}`);
const body = async (args) => (await curl(args)).stdout;
const node = (script) =>
  output(sandbox, 'timeout 20 node --experimental-websocket -e "$SCRIPT"', { envs: { SCRIPT: script } });

test.each(EVERY_WAY)('replies with no body leave the connection fit for more: %s', async (origin) => {
  onHead = (socket, head) => {
    const status = /\d+/.exec(head)[0];
    socket.write(
      `HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 ${status} So\r\n${status === '204' ? '' : 'Content-Length: 9\r\n'}\r\n`,
    );
  };
  const told = "-w '%{http_code}:%{num_connects} '";
  expect(await body(`${told} ${origin}/{204,304,204}`)).toBe('204:1 304:0 204:0 ');
  expect((await body(`-I ${origin}/{200,200}`)).match(/content-length: 9/gi)).toHaveLength(2);
});

test('TLS 1.2, HTTP/1.0 and a server at an IPv6 address work under inspection', async () => {
  for (const args of ['--tls-max 1.2 https://old.test/', '--http1.0 https://old.test/', "'https://[2001:db8::1]/'"])
    expect(await body(args), args).toBe('ok');
});

test('a server with a trusted certificate for another name is sent nothing', async () => {
  expect(await body('https://misnamed.test/')).toContain('ERR_TLS_CERT_ALTNAME_INVALID');
  expect(keyed.received).toEqual([]);
});

test('a header cannot change the method to one that needs approval', async () => {
  expect(await body("-X DELETE -H 'X-HTTP-Method-Override: PATCH' https://key.test/")).toContain('changes its method');
  expect(keyed.received).toEqual([]);
});

test('a reply in an encoding that cannot be searched for the secret is withheld', async () => {
  await body('-X POST https://key.test/');
  keyed.server.prependOnceListener('request', (_, response) => response.setHeader('Content-Encoding', 'zstd'));
  expect(await body('-X DELETE https://key.test/')).toContain('cannot search for secrets');
});

test('a reply in HTTP/2 whose connection is lost shows as cut', async () => {
  onStream = (stream) => {
    stream.respond({ ':status': 200 });
    stream.write('half', () => setTimeout(() => h2.open.forEach((socket) => void socket.destroy()), 100));
  };
  expect((await curl('https://h2.test/')).exitCode).not.toBe(0);
});

test('a reply that is bigger than every buffer reaches a client that asked to close, and reads late', async () => {
  onHead = (socket) => socket.end(`HTTP/1.1 200 OK\r\n\r\n${'x'.repeat(5_000_000)}`);
  const script = `import urllib.request as u
replies = [u.urlopen(scheme + "://raw.test/") for scheme in ("http", "https")]; time.sleep(1)
print([len(reply.read()) for reply in replies])`;
  expect(await python(sandbox, script)).toBe('[5000000, 5000000]\n');
});

test('a WebSocket with a secret has it masked', async () => {
  const script = `const w = new WebSocket("wss://key.test/"); w.onopen = () => w.send("<KEY>");
w.onmessage = ({ data }) => { console.log(data); w.close() }`;
  expect(await node(script)).toBe(`<${'*'.repeat(SECRET.length)}>\n`);
});

test('the heads of requests that are sent ahead are bounded, and so is the number of headers', async () => {
  onHead = () => {};
  const script = `s = socket.create_connection(("raw.test", 80)); s.settimeout(10)
try: s.sendall((b"GET / HTTP/1.1\\r\\nHost: raw.test\\r\\nX: " + b"x" * 60000 + b"\\r\\n\\r\\n") * 10); s.recv(1)
except (ConnectionResetError, BrokenPipeError): print("reset")`;
  expect(await python(sandbox, script)).toBe('reset\n');
  onHead = (socket) => socket.end('HTTP/1.1 204 So\r\n\r\n');
  const withHeaders = (count) =>
    talk(sandbox, 'raw.test', 80, `GET / HTTP/1.1\r\nHost: raw.test\r\n${'a:\r\n'.repeat(count - 1)}\r\n`);
  expect(await withHeaders(1000)).toMatch(/^HTTP\/1.1 204/);
  for (const count of [1001, 5000]) expect(await withHeaders(count)).toContain('more than 1000 headers');
});

test('a guest cannot keep any number of refused streams open by not reading their replies', async () => {
  const script = `let closed = 0;
for (let n = 0; n < 12; n++) {
  const session = require("http2").connect("http://raw.test", { settings: { initialWindowSize: 0 } });
  for (let m = 0; m < 100; m++) session.request({ ":path": "/../x" }).on("error", () => {})
    .on("close", () => ++closed === 1200 - 1024 && (console.log("bounded") ?? process.exit()));
}`;
  expect(await output(await sandboxOn(server), `timeout 20 node -e '${script}'`)).toBe('bounded\n');
});

test("a header cannot take one method's credential to another, in any spelling", async () => {
  expect(await body("-X POST -H 'X-HTTP-Method-Override: DELETE' https://key.test/")).toContain('changes its method');
  expect(await body("-X POST -H 'X_HTTP_Method_Override: PUT' https://key.test/")).toContain('denied');
  expect(keyed.received).toEqual([]);
  await body("-X POST -H 'X_Api_Key: mine' https://key.test/");
  expect(keyed.received[0].rawHeaders).not.toContain('mine');
});

test('an upload goes on, and is counted, after a reply that came early', async () => {
  let arrived = 0;
  onHead = (socket, head) => {
    arrived = head.length - head.indexOf('\r\n\r\n') - 4;
    socket.on('data', ({ length }) => (arrived += length)).write('HTTP/1.1 202 So\r\nContent-Length: 0\r\n\r\n');
  };
  const script = `import http.client as h
c = h.HTTPConnection("raw.test"); c.request("PUT", "/early", b"x" * 20000000); print(c.getresponse().status)`;
  expect(await python(sandbox, script)).toBe('202\n');
  await until(() => arrived === 20_000_000, 'the whole body');
  const ends = () => auditOf(server, 'type=network.end&order=desc');
  const end = await until(async () => (await ends()).find(({ details }) => details.path === '/early'), 'its end');
  expect(end.details.bytesSent).toBe(20_000_000);
});

test('a reply with no length that ends in a reset shows as cut', async () => {
  onHead = (socket) =>
    socket.write('HTTP/1.0 200 OK\r\n\r\nhalf', () => setTimeout(() => socket.resetAndDestroy(), 500));
  for (const host of ['raw.test', 'whole.test']) expect((await curl(`http://${host}/`)).exitCode).not.toBe(0);
});

test.each(EVERY_WAY)('headers that are not ASCII pass unchanged: %s', async (origin) => {
  const lines = ['content-length: 2', 'content-disposition: attachment; filename="é€"', 'location: /é'];
  let heard;
  onHead = (socket, head) => {
    heard = head;
    socket.write(`HTTP/1.1 200 OK\r\n${lines.join('\r\n')}\r\n\r\n`, () => setTimeout(() => socket.write('ok'), 50));
  };
  const got = await body(`-i -H 'x-name: é€' -H 'Expect: 100-continue' -d a ${origin}/`);
  expect(got.split('\r\n')).toEqual(expect.arrayContaining(lines));
  expect(heard).toContain('x-name: é€\r\n');
});

test.each(HTTP1)('a reply to HEAD may announce trailers: %s', async (origin) => {
  onHead = (socket) => socket.write('HTTP/1.1 200 OK\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n');
  expect(await body(`-I ${origin}/`)).toMatch(/^HTTP\/1.1 200/);
});

test('a message on a WebSocket arrives though it ends as the secret begins', async () => {
  const script = `const w = new WebSocket("wss://key.test/"), sizes = [0, 200, 70000, 1];
const next = () => (sizes.length ? w.send("x".repeat(sizes.shift()) + "KEY yes") : w.close());
w.onopen = next; w.onmessage = ({ data }) => next(console.log(data.slice(-7)))`;
  expect(await node(script)).toBe('*** yes\n'.repeat(4));
});

test('HTTP/2 in clear works for a client that is slower to speak than its server', async () => {
  onStream = (stream) => stream.respond({ ':status': 200 }) ?? stream.end('ok');
  const script = `const socket = require("net").connect(50051, "h2c.test", () => setTimeout(() => {
  const session = require("http2").connect("http://h2c.test:50051", { createConnection: () => socket });
  session.request({ ":path": "/" }).on("close", () => session.close()).pipe(process.stdout);
}, 500))`;
  expect(await node(script)).toBe('ok');
});

test('a whole reply in HTTP/2 reaches a slow reader after its server has hung up', async () => {
  onStream = (stream) => {
    const { session } = stream;
    stream.respond({ ':status': 200 });
    stream.end(Buffer.alloc(300_000)).once('close', () => {
      session.close();
      setTimeout(() => h2.open.forEach((socket) => void socket.destroy()), 200);
    });
  };
  const script = `const session = require("http2").connect("https://h2.test"), reply = session.request({ ":path": "/" });
setTimeout(async () => session.close(console.log((await require("stream/consumers").buffer(reply)).length)), 1500)`;
  expect(await node(script)).toBe('300000\n');
});

test.each(HTTP1)('it is the server that says whether an upload is to continue: %s', async (origin) => {
  const upload = `--expect100-timeout 30 -w '%{http_code} %{size_upload}' -H 'Expect: 100-continue' -d abc ${origin}/`;
  onHead = (socket) => setTimeout(() => socket.end('HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n'), 200);
  expect(await body(upload)).toBe('401 0');
  onHead = (socket) =>
    socket.once('data', () => socket.end('HTTP/1.1 204 So\r\n\r\n')).write('HTTP/1.1 100 Go\r\n\r\n');
  expect(await body(upload)).toBe('204 3');
});

test('a client of HTTP/2 can try again what a server refused, or lost as it closed an idle connection', async () => {
  let seen = 0;
  onStream = (stream) => (seen++ ? stream.respond({ ':status': 204 }) : stream.close(constants.NGHTTP2_REFUSED_STREAM));
  expect(await body("-w '%{http_code}' https://h2.test/")).toBe('204');
  seen = 0;
  onHead = (socket) => (seen++ === 1 ? socket.destroy() : socket.write('HTTP/1.1 204 So\r\n\r\n'));
  expect(await body("-w '%{http_code} ' https://raw.test/{a,b}")).toBe('204 204 ');
});

test.each([300, 70_000])('a method of %i letters does not hide a request for another site', async (length) => {
  let heard = false;
  onHead = (socket) => (heard = Boolean(socket.end()));
  const script = `s = socket.create_connection(("whole.test", 80))
try: s.sendall(b"A" * ${length} + b" / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n"); s.recv(1)
except (ConnectionResetError, BrokenPipeError): pass`;
  await python(sandbox, script);
  expect(heard).toBe(false);
});

test('a client that gives up in the middle of its TLS handshake is let go of', async () => {
  const script = `out = ssl.MemoryBIO()
try: ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname="raw.test").do_handshake()
except ssl.SSLWantReadError: pass
s = socket.create_connection(("raw.test", 443)); s.settimeout(10); s.sendall(out.read()); s.shutdown(socket.SHUT_WR)
try: s.makefile("rb").read()
except ConnectionResetError: pass
print("closed")`;
  expect(await python(sandbox, script)).toBe('closed\n');
});

test('a long refusal of an upgrade arrives whole', async () => {
  onHead = (socket) => socket.write(`HTTP/1.1 404 No\r\nContent-Length: 5000000\r\n\r\n${'x'.repeat(5_000_000)}`);
  const upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket'";
  expect(await body(`${upgrade} -o /dev/null -w '%{size_download}' http://raw.test/`)).toBe('5000000');
});
