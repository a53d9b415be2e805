import { readdirSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { auditOf, output, ownServer, residentBytes, sandboxOn, useServer } from './support/fixtures.ts';
import { python } from './support/guest-clients.ts';
import { useResolver, useSocksProxy, useTestHosts } from './support/outside.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useListener, useUpstream } from './support/upstream.ts';

const host = useTestHosts();
const authority = useAuthority();
const certificate = authority.issue('site.test', 'a.site.test');
const web = await useUpstream({ host: host(1), port: 80 });
const tls = await useUpstream({ host: host(1), port: 443, tls: certificate });
const echo = await useListener(
  createServer((socket) => socket.pipe(socket)),
  host(1),
  7,
);
const inside = await useUpstream({
  answer: (response, { url, headers }) =>
    url.endsWith('/error') ? response.writeHead(503).end(JSON.stringify(headers)) : response.end('ok'),
});
const zone = { 'site.test': host(1), 'a.site.test': host(1), 'other.test': host(1), 'inside.site.test': '127.0.0.1' };
const resolver = await useResolver(zone);
const socks = await useSocksProxy({ host: host(1), port: 443 });

const configWith = (gate = '') => `
pools: []
trust: [${authority.path}]
gate: { resolvers: ["${resolver.address}"], ${gate} }
policies:
  named: { network: [{ allow: "site.test:*" }, { allow: "*.site.test:*" }] }
  internal: { network: [{ allow: "*.site.test:*" }, { allow: "127.0.0.0/8:${inside.port}" }] }
  ranged: { network: [{ allow: "${host(0)}/24" }] }
  fenced: { network: [{ allow: "*" }, { deny: "${host(0)}/24" }] }
  capped: { callerMayAllow: ["*.site.test"], egressProxies: ["${socks.via}"] }
`;
const server = useServer({ config: configWith() });

beforeEach(() => {
  for (const list of [web.received, tls.received, inside.received, resolver.asked]) list.length = 0;
});

async function curl(sandbox, args) {
  const { stdout, stderr } = await attempt(sandbox, `curl -sSk -m 10 ${args}`);
  return stdout + stderr;
}

/** Opens a connection to the echo server. The command ends by printing how the connection did. */
async function holdOpen(sandbox) {
  const script = `import socket
s = socket.create_connection(("site.test", 7)); s.sendall(b"\\0"); s.recv(1); print("open", flush=True)
try: print("ended" if s.recv(1) == b"" else "data")
except ConnectionResetError: print("reset")`;
  let isOpen = false;
  const command = await sandbox.commands.run(`python -c '${script}'`, {
    background: true,
    onStdout: () => void (isOpen = true),
  });
  await until(() => isOpen, 'the connection');
  return command;
}

describe('names', () => {
  test('with no rule nothing resolves, and no resolver or server hears of it', async () => {
    const sandbox = await sandboxOn(server, { allowInternetAccess: true });
    expect(await curl(sandbox, 'http://site.test/')).toContain('Could not resolve');
    expect(await curl(sandbox, `http://${host(1)}/`)).toContain('denied by policy "default"');
    expect([resolver.asked, web.connections]).toEqual([[], 0]);
  });

  test('a denied name never reaches the resolver, and an allowed one only when it is dialled', async () => {
    const sandbox = await sandboxOn(server, { policy: 'named' });
    const script = `for name in ["data.other.test", "site.test.other.test", "a b.site.test", "1.1.1.1.in-addr.arpa", "x.site.test"]:
  try: print(socket.gethostbyname(name)[:7])
  except OSError: print("no")`;
    expect(await python(sandbox, script)).toBe('no\nno\nno\nno\n198.18.\n');
    expect(resolver.asked).toEqual([]);
    expect(await curl(sandbox, 'http://SITE.test./')).toBe('ok');
    expect(new Set(resolver.asked)).toEqual(new Set(['site.test']));
    expect(await curl(sandbox, 'http://x.site.test/')).toContain('could not reach x.site.test:80: ENOTFOUND');
  });

  test('a name does not open its address, nor an address its names', async () => {
    const [named, ranged] = [
      await sandboxOn(server, { policy: 'named' }),
      await sandboxOn(server, { policy: 'ranged' }),
    ];
    expect(await curl(named, `http://${host(1)}/`)).toContain('denied');
    expect(await curl(named, `--resolve site.test:80:${host(1)} http://site.test/`)).toContain('denied');
    expect(await curl(ranged, 'http://site.test/')).toContain('Could not resolve');
    expect(await curl(ranged, `--resolve site.test:80:${host(1)} http://site.test/`)).toContain('must agree');
    expect(web.received).toEqual([]);
    expect(await curl(ranged, `http://${host(1)}/ https://${host(1)}/`)).toBe('okok');
  });

  test("a name that leads to the gate's loopback is refused, unless the operator has opened that", async () => {
    const url = `http://inside.site.test:${inside.port}/`;
    const sandbox = await sandboxOn(server, { policy: 'named' });
    expect(await curl(sandbox, url)).toMatch(/^(?!.*127\.0).*denied by policy "named"/);
    expect((await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.deny`))[0].message).toContain('127.0.0.1');
    expect(inside.connections).toBe(0);
    expect(await curl(await sandboxOn(server, { policy: 'internal' }), url)).toBe('ok');
  });

  test('a name that changes its address is checked anew', async () => {
    const sandbox = await sandboxOn(server, { policy: 'named' });
    zone['moving.site.test'] = host(1);
    expect(await curl(sandbox, 'http://moving.site.test/')).toBe('ok');
    zone['moving.site.test'] = '127.0.0.1';
    await until(
      async () => (await curl(sandbox, `http://moving.site.test:${inside.port}/`)).includes('denied'),
      'the denial',
    );
    expect(inside.received).toEqual([]);
  });

  test('a denied range stops the names that lead there', async () => {
    expect(await curl(await sandboxOn(server, { policy: 'fenced' }), 'http://site.test/')).toContain(
      'denied by policy "fenced"',
    );
    expect(await curl(await sandboxOn(server, { policy: 'open' }), 'http://site.test/')).toBe('ok');
    expect(web.received.length).toBe(1);
  });
});

describe("E2B's network API", () => {
  const denyOut = ['0.0.0.0/0'];

  test('allowOut opens what it names under the default policy, and no more', async () => {
    const sandbox = await sandboxOn(server, { network: { allowOut: ['site.test'], denyOut } });
    expect(await curl(sandbox, 'https://site.test/')).toBe('ok');
    expect(await curl(sandbox, 'https://other.test/')).toContain('Could not resolve');
    expect((await sandbox.getInfo()).network).toMatchObject({ allowOut: ['site.test'], denyOut });
  });

  test("denyOut, and no internet access, narrow the operator's policy", async () => {
    for (const options of [{ network: { denyOut: [host(1)] } }, { allowInternetAccess: false }])
      expect(await curl(await sandboxOn(server, { policy: 'named', ...options }), 'http://site.test/')).toMatch(
        /denied|Could not resolve/,
      );
    expect(web.received).toEqual([]);
  });

  test.each([
    ['capped', { allowOut: ['other.test'] }, /other\.test.*\*\.site\.test/s],
    ['strict', { allowOut: ['site.test'] }, /site\.test/],
    ['default', { allowOut: ['10.0.0.0/8'] }, /10\.0\.0\.0/],
    ['default', { egressProxy: { address: '127.0.0.1:1' } }, /egressProx/],
    ['capped', { allowPublicTraffic: true }, /public/i],
    ['default', { rules: { 'site.test': [{ transform: { headers: { Host: 'other.test' } } }] } }, /Host/],
    ['default', { rules: { 'site.test': [{ transform: { headers: { 'content-length': '1' } } }] } }, /content-length/i],
    ['default', { rules: { 'site.test': [{ transform: { headers: { A: 'b\r\nHost: c' } } }] } }, /line break/],
  ])('under %s, %j is an error at create and in an update', async (policy, network, message) => {
    await expect(server.create({ policy, network })).rejects.toThrow(message);
    const { sandboxId } = await sandboxOn(server, { policy });
    expect((await server.api('PUT', `/sandboxes/${sandboxId}/network`, { body: network })).status).toBeOneOf([
      400, 403,
    ]);
  });

  test('rules set headers on HTTPS, and their values are in no log and nowhere in clear', async () => {
    const rules = { '*.site.test': [{ transform: { headers: { 'X-Key': 'literal-credential' } } }] };
    const sandbox = await sandboxOn(server, { policy: 'capped' });
    await sandbox.updateNetwork({ allowOut: ['a.site.test'], rules });
    expect(await output(sandbox, "curl -sS -H 'X-Key: mine' https://a.site.test/ http://a.site.test/")).toBe('okok');
    expect([tls.received[0].headers['x-key'], web.received[0].headers['x-key']]).toEqual([
      'literal-credential',
      'mine',
    ]);
    const stored = readdirSync(server.stateDir).filter((name) => name.startsWith('stockade.db'));
    expect(
      stored.map((name) => readFileSync(`${server.stateDir}/${name}`, 'latin1')).join() + server.log,
    ).not.toContain('literal-credential');
  });

  test('an egress proxy that the policy names carries what is allowed, and nothing else', async () => {
    const egressProxy = { address: socks.via, username: 'me', password: 'pass:word' };
    const sandbox = await sandboxOn(server, { policy: 'capped', network: { allowOut: ['*.site.test'], egressProxy } });
    expect(await curl(sandbox, 'https://a.site.test/')).toBe('ok');
    expect(await curl(sandbox, 'http://inside.site.test/')).toContain('denied');
    expect(socks.seen).toEqual(['me:pass:word a.site.test:443']);
    expect(
      JSON.stringify([await sandbox.getInfo(), await auditOf(server, `sandbox=${sandbox.sandboxId}`)]),
    ).not.toContain('pass:word');
  });

  test('an update closes the connections that it no longer allows before it is acknowledged, and spares the rest', async () => {
    const sandbox = await sandboxOn(server, { network: { allowOut: ['site.test:7'] } });
    const command = await holdOpen(sandbox);
    await sandbox.updateNetwork({ allowOut: ['site.test:7', 'other.test'] });
    expect([await curl(sandbox, 'http://other.test/'), echo.open.size]).toEqual(['ok', 1]);
    await sandbox.updateNetwork({ allowOut: ['other.test'] });
    expect((await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.close`)).length).toBe(1);
    expect((await command.wait()).stdout).toBe('open\nreset\n');
    await until(() => echo.open.size === 0, 'the server to see it');
  });

  test('a kill closes them too, and their bytes are on record', async () => {
    const sandbox = await sandboxOn(server, { policy: 'named' });
    await holdOpen(sandbox);
    await sandbox.kill();
    const end = await until(
      async () => (await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.end`))[0],
      'the record',
    );
    expect(end.details).toMatchObject({ bytesSent: 1, bytesReceived: 1 });
    await until(() => echo.open.size === 0, 'the server to see it');
  });
});

test("the gate goes through a company's proxy, but for what is excepted", async () => {
  const tunnels = [];
  inside.server.on('connect', ({ url, headers }, socket) => {
    tunnels.push([url, headers['proxy-authorization']]);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(443, host(1)).on('error', () => {})).pipe(socket);
  });
  const own = await ownServer({
    config: configWith(`proxy: "http://corp:hunter22@${inside.via}", noProxy: [a.site.test]`),
  });
  const sandbox = await own.create({ policy: 'named' });
  const login = `Basic ${btoa('corp:hunter22')}`;
  expect(await curl(sandbox, 'https://site.test/ http://only-there.site.test/x?y http://a.site.test/')).toBe('okokok');
  expect(tunnels).toEqual([['site.test:443', login]]);
  expect(inside.received).toMatchObject([
    { url: 'http://only-there.site.test/x?y', headers: { 'proxy-authorization': login } },
  ]);
  expect([tls.received.length, web.received.length]).toEqual([1, 1]);
  expect(await curl(sandbox, 'http://only-there.site.test/error')).toMatch(/"proxy-authorization":"Basic \*+"/);
  expect(JSON.stringify(await auditOf(own))).not.toContain('hunter22');
});

test('after kill -9 of the server, nothing passes until the next has the same rules in force', async () => {
  const own = await ownServer({ config: configWith() });
  const rules = { 'site.test': [{ transform: { headers: { 'X-Key': 'kept' } } }] };
  const sandbox = await own.create({ network: { allowOut: ['other.test'] } });
  await sandbox.updateNetwork({ allowOut: ['site.test'], rules });
  const [address] = (await output(sandbox, 'getent ahostsv4 site.test')).split(' ');
  await sandbox.commands.run('while :; do curl -s -m 5 http://site.test/; sleep 0.05; done', { background: true });
  await until(() => web.received.length > 0, 'a request');
  await own.signal('SIGKILL');
  await sleep(200);
  const before = web.connections;
  await sleep(500);
  expect(web.connections).toBe(before);
  await own.start();
  await until(() => web.connections > before, 'requests to go on');
  expect(await output(sandbox, `curl -sS --resolve site.test:443:${address} https://site.test/`)).toBe('ok');
  expect(tls.received[0].headers['x-key']).toBe('kept');
  expect(await curl(sandbox, 'http://other.test/')).toContain('Could not resolve');
});

test('a freeze stops processes and connections, holds across a restart, and only an admin undoes it', async () => {
  const own = await ownServer({ config: configWith() });
  const { key } = (await own.api('POST', '/stockade/v1/keys', { body: {} })).body;
  const sandbox = await own.create({ policy: 'named' });
  const change = (verb, options) => own.api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/${verb}`, options);
  await holdOpen(sandbox);
  await sandbox.commands.run('while :; do date +%s%3N >>ticks; sleep 0.05; done', { background: true });
  await sleep(200);
  await change('freeze');
  await until(() => echo.open.size === 0, 'the connection to close');
  await own.signal('SIGKILL');
  await own.start();
  await sleep(1000);
  expect((await change('thaw', { key })).status).toBe(403);
  await expect(sandbox.commands.run('true')).rejects.toThrow('frozen');
  await change('thaw');
  const ticks = (await output(sandbox, 'sleep 0.3; cat ticks')).trim().split('\n').map(Number);
  expect(Math.max(...ticks.slice(1).map((tick, index) => tick - ticks[index]))).toBeGreaterThan(1000);
  expect(await curl(sandbox, 'http://site.test/')).toBe('ok');
  await change('freeze');
});

describe('one sandbox', () => {
  test('has a bounded number of connections, and its calls and its neighbours go on', async () => {
    const [sandbox, neighbour] = [
      await sandboxOn(server, { policy: 'named' }),
      await sandboxOn(server, { policy: 'named' }),
    ];
    const script = `held = []
try:
  while len(held) < 600:
    s = socket.create_connection(("site.test", 7)); s.sendall(b"\\0"); s.recv(1); held.append(s)
except OSError: print(len(held), flush=True); time.sleep(60)`;
    let count;
    void python(sandbox, script, { onStdout: (text) => void (count = Number(text)) }).catch(() => {});
    expect(await until(() => count, 'the limit', 50_000)).toBe(512);
    expect([await output(sandbox, 'echo fine'), await curl(neighbour, 'http://site.test/')]).toEqual(['fine\n', 'ok']);
    expect((await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.limit`))[0].message).toContain('512');
  });

  test('cannot fill the log with denials, which are counted', async () => {
    const own = await ownServer({ config: configWith() });
    const sandbox = await own.create();
    await python(
      sandbox,
      'for n in range(3000):\n  try: socket.gethostbyname(f"n{n}.other.test")\n  except OSError: pass',
    );
    await own.signal('SIGTERM');
    await own.start();
    const entries = [];
    for (let page; page?.length !== 0; entries.push(...page))
      page = await auditOf(own, `type=network.deny&after=${entries.at(-1)?.id ?? 0}`);
    expect(entries.length).toBeLessThan(1600);
    expect(entries.reduce((sum, { details }) => sum + (details.repeats ?? 1), 0)).toBe(3000);
  });

  test('that breaks thousands of connections at every stage costs the server nothing lasting', async () => {
    const rules = { 'a.site.test': [{ transform: { headers: { A: 'b' } } }] };
    const sandbox = await sandboxOn(server, { policy: 'named', network: { rules } });
    const script = `import random, struct, threading
random.seed(1)
plain, h2 = ssl.create_default_context(), ssl.create_default_context(); h2.set_alpn_protocols(["h2"])
def once():
  host, port = random.choice([("a.site.test", 443), ("a.site.test", 80), ("site.test", 80), ("site.test", 7), ("site.test", 443), ("site.test", 1)])
  s = socket.create_connection((host, port))
  if random.random() < 0.5: s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
  text = random.choice([b"", b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n" + bytes([0,0,0,4,0,0,0,0,0, 0,0,16,1,4,0,0,0,1,0x83,0x87,0x84,1,11]) + b"a.site.test"] + [
    f"{line} / HTTP/1.1\\r\\nHost: {host}\\r\\n{more}\\r\\n".encode() * 3 for line, more in [("GET", ""), ("PUT", "Content-Length: 99\\r\\n"), ("GET", "Connection: upgrade\\r\\nUpgrade: websocket\\r\\n")]])
  if (host, port) == ("a.site.test", 443) and text: s = (h2 if text.startswith(b"PRI") else plain).wrap_socket(s, server_hostname=host)
  s.sendall(text[:random.choice([len(text), random.randint(0, len(text))])] + random.choice([b"", b"", random.randbytes(40)]))
  s.settimeout(random.choice([0.0001, 0.002, 0.02]))
  try: s.recv(99)
  finally: s.close()
def many():
  for _ in range(300):
    try: once()
    except OSError: pass
for thread in [t for t in (threading.Thread(target=many) for _ in range(8)) if not t.start()]: thread.join()`;
    const descriptors = () => readdirSync(`/proc/${server.process.pid}/fd`).length;
    const before = { descriptors: descriptors(), bytes: residentBytes(server.process.pid), log: server.log };
    await python(sandbox, script);
    expect(await curl(sandbox, 'https://a.site.test/ http://site.test/')).toBe('okok');
    await until(() => descriptors() <= before.descriptors + 2, 'its sockets to be closed');
    await until(async () => (await output(sandbox, 'ss -Htn state close-wait')) === '', 'those inside to be closed');
    expect(server.log).toBe(before.log);
    expect(residentBytes(server.process.pid) - before.bytes).toBeLessThan(200e6);
  });
});
