import { readdirSync } from 'node:fs';
import { createServer as createHttp2Server } from 'node:http2';
import { connect, createServer } from 'node:net';
import { createServer as createTlsServer, TLSSocket } from 'node:tls';
import { gzipSync } from 'node:zlib';
import { beforeAll, expect, test } from 'vitest';
import { abort, splice } from '../src/core/splice.ts';
import { insulated } from '../src/gate/insulated.ts';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { python } from './support/guest-clients.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useListener } from './support/upstream.ts';

let seed = 1;
const pick = (...choices) => choices[(seed = (seed * 48_271) % 2_147_483_647) % choices.length];
const authority = useAuthority();
const certificate = authority.issue('one.test', 'two.test', 'mail.test');
const BULK = Buffer.alloc(400_000);

/** Answers in HTTP/1 with anything, and ends anyhow. */
function erratic(socket) {
  // A client that hangs up just after its request is taken to wait for the reply, so each connection ends in time.
  setTimeout(() => socket.destroy(), 1000);
  socket
    .on('error', () => {})
    .on('data', (bytes) => {
      if (!bytes.includes(' HTTP/1.1\r\n')) return;
      const status = pick(
        '200 OK',
        '200 OK',
        '200 \x01',
        '000 X',
        '100 Go',
        '101 Up',
        '204 X',
        '205 X',
        '304 X',
        '999',
      );
      const header = () =>
        pick(
          'A: b',
          'Content-Length: 5',
          'Content-Length: 400000',
          'Transfer-Encoding: chunked',
          'Content-Encoding: gzip',
          'Content-Encoding: br',
          'Connection: close',
          'Connection: upgrade\r\nUpgrade: websocket',
          'Trailer: a',
          'Host: a\r\nHost: b',
          '__proto__: x',
          'Keep-Alive: timeout=1',
        );
      socket.write(`HTTP/1.1 ${status}\r\n${header()}\r\n${header()}\r\n\r\n`);
      socket.write(
        pick(
          '',
          'hello',
          BULK,
          gzipSync(BULK),
          '1\r\na\r\n0\r\nConnection: a\r\nTE: b\r\n\r\n',
          'HTTP/1.1 200 OK\r\n\r\n',
          Buffer.alloc(20, 255),
        ),
      );
      setTimeout(
        pick(
          () => socket.end(),
          () => socket.destroy(),
          () => {},
        ),
        pick(0, 5),
      );
    });
}

function erraticStream(stream) {
  const { session } = stream.on('error', () => {}).resume();
  if (stream.destroyed || stream.closed) return;
  if (pick(true, true, false)) {
    stream.respond({ ':status': pick(200, 200, 204, 599), 'content-encoding': pick('identity', 'gzip') });
    if (stream.writable) stream[pick('write', 'end')](pick('a', BULK, gzipSync(BULK)));
  }
  const end = pick(
    () => {},
    () => stream.close(pick(0, 7, 8)),
    () => session.goaway(pick(0, 2)),
    () => two.open.size > 0 && abort(pick(...two.open)),
    () => pick(...two.open)?.destroy(),
  );
  setTimeout(() => stream.destroyed || end(), pick(0, 5));
}

const plain = await useListener(createServer(erratic));
const one = await useListener(createTlsServer(certificate, erratic));
const sessions = createHttp2Server().on('stream', erraticStream);
const behind = await useListener(
  createTlsServer({ ...certificate, ALPNProtocols: ['h2'] }, (socket) =>
    sessions.emit('connection', insulated(socket.on('error', () => {}))),
  ),
);
// TLS cannot be reset, so connections are broken here.
const two = await useListener(createServer((socket) => splice(socket, connect(behind.port, '127.0.0.1'))));
const mail = await useListener(
  createServer((socket) => {
    socket.write('220\r\n');
    socket.once('data', () =>
      socket.write('go\r\n', () =>
        new TLSSocket(socket, { isServer: true, ...certificate }).on('error', () => {}).end('secured'),
      ),
    );
  }),
);

const server = useServer({
  env: { STOCKADE_SEAM: 'socket' },
  config: `
pools: []
trust: [${authority.path}]
defaultPolicy: agent
policies:
  agent:
    network:
      - { allow: "one.test:80", via: "${plain.via}" }
      - { allow: "mail.test:587", via: "${mail.via}" }
      - { allow: "one.test:443", via: "${one.via}", credential: { secret: token } }
      - { allow: "two.test:443", via: "${two.via}", credential: { secret: token } }
`,
});

beforeAll(() =>
  server.cli(['secrets', 'set', 'token', '--host', 'one.test', '--host', 'two.test'], { input: 'a-long-secret' }),
);

const CLIENT = `let seed = 1;
const pick = (...choices) => choices[(seed = (seed * 48271) % 2147483647) % choices.length];
const quiet = (stream) => stream.on("error", () => {});
async function once() {
  const url = pick("http://one.test", "https://one.test", "https://two.test"), method = () => pick("GET", "HEAD", "PUT");
  const send = (request, verb) => (verb === "PUT" ? request[pick("write", "end")](Buffer.alloc(pick(1, 300000))) : request.end());
  let client;
  if (url.startsWith("https") && pick(true, true, false)) {
    client = quiet(require("http2").connect(url));
    for (const verb of [method(), method(), method()]) {
      const request = quiet(client.request({ ":method": verb }));
      send(request[pick("resume", "pause")](), verb);
      setTimeout(() => pick(true, false, false) && request.close(pick(0, 8)), pick(0, 30, 60));
    }
  } else {
    const headers = pick({}, { Expect: "100-continue" }, { Connection: "upgrade", Upgrade: "websocket" }), verb = method();
    client = quiet(require(url.split(":")[0]).request(url, { method: verb, headers, agent: false }));
    send(client.on("response", (reply) => quiet(reply)[pick("resume", "pause")]()), verb);
  }
  await new Promise((resolve) => setTimeout(resolve, pick(20, 60, 150)));
  client.destroy();
}
Promise.all([1, 2, 3, 4, 5, 6].map(async () => { for (let n = 0; n < 150; n++) await once(); })).then(() => process.exit());`;

test('a protocol can turn to TLS after its greeting', async () => {
  const script = `s = socket.create_connection(("mail.test", 587)); s.recv(9); s.sendall(b"STARTTLS\\r\\n"); s.recv(9)
print(ssl._create_unverified_context().wrap_socket(s).recv(9))`;
  expect(await python(await sandboxOn(server), script)).toBe("b'secured'\n");
});

test('servers and clients that answer and hang up anyhow cost the server nothing lasting', async () => {
  const sandbox = await sandboxOn(server);
  const descriptors = () => readdirSync(`/proc/${server.process.pid}/fd`).length;
  const before = { descriptors: descriptors(), log: server.log };
  // The clients' own Node may not survive this.
  await attempt(sandbox, 'node -e "$CLIENT"', { envs: { CLIENT }, timeoutMs: 0 });
  expect(server.log).toBe(before.log);
  for (const mock of [plain, one, two]) expect(mock.connections).toBeGreaterThan(10);
  await until(() => descriptors() <= before.descriptors + 2, 'its sockets to be closed');
  await until(async () => (await output(sandbox, 'ss -Htn state close-wait')) === '', 'those inside to be closed');
});

test('the server survives resets in the middle of uploads in HTTP/2', async () => {
  const before = server.log;
  const uploads = "curl -s -Z -m 0.3 -T big 'https://two.test/[1-12]' >/dev/null 2>&1";
  await output(await sandboxOn(server), `head -c 500000 /dev/zero >big; for n in $(seq 80); do ${uploads}; done; true`);
  expect(server.log).toBe(before);
});
