import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { auditOf, useServer } from './support/fixtures.ts';
import { overHttp, overStdio, STATELESS, sandboxIn } from './support/mcp.ts';
import { until } from './support/server.ts';

const server = useServer({
  config: `
pools: []
defaultPolicy: own
policies:
  own:
    previews: token
    callerMayAllow: ['*.example.com']
    network: [{ ask: held.test, via: '127.0.0.1:9' }]
`,
});
const admin = async (method, path, body) => (await server.api(method, `/stockade/v1${path}`, { body })).body;
const sandboxOf = async (id) => (await admin('GET', '/sandboxes')).find((sandbox) => sandbox.id === id);
const untilGone = (id) => until(async () => !(await sandboxOf(id)), 'the sandbox to end');
const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';
const DONE = '[stockade: Exit code 0]';
const failure = (text) => ({ text: expect.stringContaining(text), images: [], isError: true });

async function forTest(connecting) {
  const host = await connecting;
  onTestFinished(() => host.client.close());
  return host;
}

function post(body, { query = '', key = server.key, headers } = {}) {
  return server.api('POST', `/mcp?${query}`, { body, key, headers });
}

describe.each([
  [
    'HTTP with a session',
    () => overHttp(server, { query: 'linger=0s&memory=256MiB', headers: { 'Stockade-Env': 'A=%C3%A9' } }),
  ],
  [
    'stateless HTTP',
    () =>
      overHttp(server, {
        query: 'linger=1s&memory=256MiB',
        version: STATELESS,
        headers: { 'Stockade-Env': 'A=%C3%A9' },
      }),
  ],
  ['stateless stdio', () => overStdio(server.env, { args: ['--memory', '256MiB', '-e', 'A=é'], version: STATELESS })],
])('over %s', (name, connect) => {
  test('a sandbox is made on first use, a cancelled command is killed, and the sandbox ends when its host has gone', async () => {
    const { client, call, sh } = await connect();
    const { tools } = await client.listTools();
    expect(tools.filter(({ annotations }) => annotations.readOnlyHint).map((tool) => tool.name)).toEqual([
      'read_file',
      'list_files',
    ]);
    // With no stream, only an open call keeps so short-lived a sandbox on a busy machine.
    const cancel = new AbortController();
    const cancelled = call('run_command', { command: 'setsid sleep 999 & sleep 999' }, cancel).catch(() => 'cancelled');
    await until(async () => (await sh('pgrep -cx sleep')).text.includes('2\n'), 'the command to begin');
    const keeping = sh('until [ -e over ]; do read -t 0.02 <> <(:); done');
    const [id, variable] = (await sh('echo $E2B_SANDBOX_ID $A')).text.split(/\s/);
    expect([variable, (await sandboxOf(id)).limits.memoryBytes]).toEqual(['é', 256 * 2 ** 20]);
    cancel.abort();
    expect(await cancelled).toBe('cancelled');
    await until(async () => (await sh('pgrep -cx sleep')).text.startsWith('0'), 'the command to be killed');
    await Promise.all([call('write_file', { path: 'over', content: '' }), keeping]);
    await client.close();
    if (name !== 'stateless HTTP') await untilGone(id);
    else onTestFinished(() => untilGone(id));
  });
});

describe('the tools', () => {
  let host;
  let id;
  const call = (...args) => host.call(...args);
  const sh = (...args) => host.sh(...args);
  beforeAll(async () => {
    host = await overHttp(server, { query: 'linger=0s' });
    id = sandboxIn(await sh('true'));
  });
  afterAll(() => host.client.close());

  test('code keeps its variables, through an error, a timeout and a cancellation', async () => {
    const code = (text, more, options) => call('run_code', { code: text, ...more }, options);
    expect(await code('import time; x = 6; print("set", end=""); x * 7')).toMatchObject({
      text: 'set\n42',
      isError: false,
    });
    expect(await code('1 / 0')).toEqual(failure('ZeroDivisionError'));
    expect(await code('print("so far", flush=True); time.sleep(999)', { timeout_seconds: 0.3 })).toEqual(
      failure('Interrupted at its timeout of 300ms'),
    );
    const cancel = new AbortController();
    const cancelled = code('open("begun", "w").close(); time.sleep(999)', {}, cancel).catch(() => {});
    await until(async () => !(await call('read_file', { path: 'begun' })).isError, 'the cell to begin');
    cancel.abort();
    await cancelled;
    expect((await code('x')).text).toBe('6');
    expect((await code('[6 * 7]', { language: 'JS' })).text).toBe('[ 42 ]');
  });

  test('a command gives its output without colours, and how it ended', async () => {
    expect(await sh('printf "\\e[31m%s\\e[0m" $PWD', { cwd: '/etc' })).toMatchObject({
      text: `/etc\n${DONE}`,
      isError: false,
    });
    expect(await sh('echo bad >&2; exit 3')).toEqual(failure('bad\n[stockade: Exit code 3]'));
    expect(await sh('sleep 999', { timeout_seconds: 0.1 })).toEqual(failure('Killed at its timeout of 100ms'));
    expect(await sh('true', { cwd: '/nowhere' })).toEqual(failure('/nowhere'));
    // On a busy machine it may outlast the first look.
    await expect
      .poll(() => sh('nonesuch', { background: true }), { timeout: 60_000 })
      .toEqual(failure('command not found\n[stockade: Exit code 127]\n[stockade: It has already ended'));
  });

  test('a server in the background gets a link, and stops as the result says', async () => {
    expect((await call('preview', { port: 8000 })).text).toContain('nothing listens on port 8000');
    const { text } = await sh('python3 -u -m http.server 8000', { background: true });
    const [, path, stop] = /go to (\S+)\. To stop it, run: (.*)\]/.exec(text);
    await until(async () => (await call('read_file', { path })).text.includes('Serving'), 'the server to listen');
    const link = await call('preview', { port: 8000, path: '/docs' });
    expect(link.text).toMatch(
      new RegExp(`^http://8000-${id}\\.sbx\\.localhost:${server.port}/\\S+\n.*within 5m\\.\\]$`),
    );
    expect(await call('preview', { port: 8000, path: '//example.com' })).toEqual(failure('a single "/"'));
    await sh(stop);
    await until(async () => (await sh('pgrep -f "http[.]server"')).isError, 'the server to stop');
  });

  test('long output is cut in the middle, and the rest can be read', async () => {
    const { text } = await sh('seq 20000');
    const [, head, lost, path, offset, tail] =
      /^(.*\n)\[stockade: (\d+) of the output's 108894 bytes are cut here\. All of it is in (\S+):.* offset (\d+)\.\]\n(.*\n)/s.exec(
        text,
      );
    expect([head.length, head.length + Number(lost) + tail.length, tail.slice(-6)]).toEqual([
      Number(offset),
      108_894,
      '20000\n',
    ]);
    let whole = head;
    for (let next = offset; next; ) {
      const part = (await call('read_file', { path, offset: Number(next) })).text;
      whole += part.slice(0, part.lastIndexOf('\n'));
      next = /with offset (\d+)/.exec(part)?.[1];
    }
    expect(whole).toBe(Array.from({ length: 20_000 }, (_, index) => `${index + 1}\n`).join(''));
    const flood = (await sh('yes | head -c 20000000; echo end')).text;
    expect(flood).toMatch(/of the output's 20000004 bytes are cut here\. Its first and last 2MiB are in .*y\nend\n/s);
    expect(flood.length).toBeLessThan(25_000);
  });

  test('images come as images, and other binary data is not shown', async () => {
    await call('write_file', { path: 'pictures/dot', content: PIXEL, encoding: 'base64' });
    expect((await call('read_file', { path: 'pictures/dot' })).images).toEqual([
      { type: 'image', mimeType: 'image/png', data: PIXEL },
    ]);
    await sh('truncate -s 30M pictures/dot');
    expect(await call('read_file', { path: 'pictures/dot' })).toEqual(failure('may take 3MiB'));
    expect(await call('read_file', { path: '/bin/bash' })).toEqual(failure('is a binary file'));
    expect((await sh('cat /bin/true')).text).toContain('bytes of binary data, and is not shown');
    expect(await call('write_file', { path: 'x', content: '<p>', encoding: 'base64' })).toEqual(failure('not base64'));
    expect(await call('screenshot')).toEqual(failure('neither a browser nor a desktop'));
  });

  test('files are written, edited at once and listed', async () => {
    const path = 'app/src/a.txt';
    const edit = (old_text, new_text, more) => call('edit_file', { path, old_text, new_text, ...more });
    await call('write_file', { path, content: '\uFEFFone\r\ntwo\r\ntwo\r\nend\r\n' });
    expect(await edit('two', '2')).toEqual(failure('2 times'));
    expect(await edit('three', '3')).toEqual(failure('is not in'));
    await Promise.all([edit('one\n', '$&\n1\n'), edit('two', '2', { replace_all: true }), edit('end', '.')]);
    expect((await call('read_file', { path })).text).toBe('\uFEFF$&\r\n1\r\n2\r\n2\r\n.\r\n');
    expect((await call('list_files', { path: 'app', depth: 2 })).text).toBe(
      '/home/user/app/src/\n/home/user/app/src/a.txt (19B)',
    );
    expect((await call('list_files', { path: '/usr', depth: 9 })).text).toContain('There are more than these');
  });

  test("a path never leads to the host's files", async () => {
    const path = `${server.home}/own.txt`;
    writeFileSync(path, 'host');
    expect(await call('read_file', { path: `../../..${path}` })).toEqual(failure('no such file'));
    expect((await call('write_file', { path, content: 'guest' })).isError).toBe(false);
    expect(readFileSync(path, 'utf8')).toBe('host');
  });

  test('a denial is an error that says what the user can do, each time', async () => {
    for (let round = 0; round < 2; round++) {
      const denied = await sh('for _ in $(seq 15); do getent hosts denied.example.com; done; true');
      expect(denied).toEqual(failure('"--allow denied.example.com"'));
      expect(denied.text.match(/is denied/g)).toHaveLength(1);
    }
    expect((await sh('true')).text).toBe(DONE);
  });

  test('a request that waits for approval is told of, and so is its refusal', async () => {
    const asking = sh('curl -s http://held.test/');
    const { id: held } = await until(async () => (await admin('GET', '/approvals'))[0], 'the request to be held');
    expect((await sh('true')).text).toContain(`for approval as ${held}. The user must answer`);
    await admin('POST', `/approvals/${held}/deny`);
    expect(await asking).toEqual(failure('[stockade: GET http://held.test/'));
  });

  test('no argument leads to another policy, sandbox or snapshot', async () => {
    for (const more of [{ policy: 'open' }, { sandbox: id }, { template: 'minimal' }])
      expect(await sh('true', more)).toEqual(failure('Unrecognized key'));
    await admin('POST', `/sandboxes/${id}/snapshots`, { name: 'theirs' });
    for (const name of ['theirs', 'base', '__proto__'])
      expect(await call('restore', { name })).toEqual(failure('has no snapshot named'));
    await admin('DELETE', '/snapshots/theirs');
    await expect(call('constructor')).rejects.toThrow('Unknown tool');
  });

  test("calls are audited under the key, and in the caller's trace", async () => {
    const traceparent = `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01`;
    await host.client.callTool({ name: 'run_command', arguments: { command: 'echo audited' }, _meta: { traceparent } });
    const events = await auditOf(server, `sandbox=${id}`);
    const { key } = await admin('GET', '/server');
    expect(events.find(({ message }) => message.includes('echo audited'))).toMatchObject({
      actor: key.id,
      details: { traceparent },
    });
    expect(events.map(({ type }) => type)).toEqual(expect.arrayContaining(['file.write', 'preview.link', 'cell.end']));
  });

  test('a frozen sandbox is neither replaced nor copied', async () => {
    await admin('POST', `/sandboxes/${id}/freeze`);
    expect(await sh('true')).toEqual(failure('was frozen'));
    expect(await call('snapshot', { name: 'out' })).toEqual(failure('was frozen'));
    await admin('POST', `/sandboxes/${id}/thaw`);
  });

  test('a lost sandbox is replaced in plain words, a snapshot brings its files back, and both end with the session', async () => {
    await sh('rm -r /tmp/output-* pictures; echo before >state');
    expect((await call('snapshot', { name: 'a safe one' })).text).toContain('files, but not its variables');
    await server.api('DELETE', `/sandboxes/${id}`);
    const next = await sh('cat state');
    expect(next.text).toMatch(/^\[stockade: The earlier sandbox ended because it was killed\..*restored: "a safe one"/);
    await call('restore', { name: 'a safe one' });
    expect((await sh('cat state')).text).toBe(`before\n${DONE}`);
    // The one that this replaces is still under the sandbox.
    await call('snapshot', { name: 'a safe one' });
    const headers = { 'Mcp-Session-Id': host.transport.sessionId };
    await host.transport.terminateSession();
    expect([await sandboxOf(sandboxIn(next)), await admin('GET', '/snapshots')]).toEqual([undefined, []]);
    expect((await post({ id: 1, method: 'ping' }, { query: 'linger=0s', headers })).status).toBe(404);
  });
});

describe('over HTTP', () => {
  const PING = { jsonrpc: '2.0', id: 1, method: 'ping' };

  test('it takes a key, its own Host and no foreign Origin', async () => {
    expect((await post(PING, { key: null })).status).toBe(401);
    expect((await post(PING, { headers: { Origin: 'https://example.com' } })).status).toBe(403);
    const headers = { Host: 'example.com', 'X-API-Key': server.key };
    const [reply] = await once(
      request(`${server.url}/mcp`, { method: 'POST', headers }).end(JSON.stringify(PING)),
      'response',
    );
    expect(reply.resume().statusCode).toBe(403);
  });

  test("settings are checked at once, within the key's rights, and so are messages", async () => {
    const [runner, approver] = [
      await admin('POST', '/keys', { name: 'r' }),
      await admin('POST', '/keys', { name: 'a', role: 'approver' }),
    ];
    for (const [body, options, status, message] of [
      [PING, { query: 'policy=open', key: runner.key }, 403, 'may not use the policy "open"'],
      [PING, { key: approver.key }, 403, 'role runner or admin'],
      [PING, { query: 'polcy=strict' }, 400, 'polcy'],
      [PING, { query: 'memory=512' }, 400, 'a size with its unit'],
      [[PING], {}, 400, 'one request or notification'],
      [' '.repeat(9 * 2 ** 20), {}, 413, '8MiB'],
    ])
      expect(await post(body, options)).toMatchObject({ status, body: { message: expect.stringContaining(message) } });
  });

  test("a session's id gives nothing to another key or URL, and a revoked key loses its sandbox", async () => {
    const owner = await admin('POST', '/keys', { name: 'owner' });
    const query = 'policy=strict';
    const host = await forTest(overHttp(server, { query, key: owner.key }));
    const first = await host.sh('seq 9999');
    expect(first.text).toContain('All of it is in');
    const headers = { 'Mcp-Session-Id': host.transport.sessionId };
    await server.api('DELETE', `/mcp?${query}`, { headers });
    await server.api('DELETE', '/mcp?policy=default', { headers, key: owner.key });
    expect((await host.sh('true')).text).toBe(DONE);
    expect(await host.call('preview', { port: 8000 })).toEqual(failure('allows no previews'));
    await admin('DELETE', `/keys/${owner.id}`);
    await untilGone(sandboxIn(first));
  });
});

test('stdio starts with no server, starts one, finds the next, and leaves nothing when it is killed', async () => {
  const env = { HOME: server.home, STOCKADE_DATA_DIR: server.dataDir };
  const host = await forTest(overStdio(env));
  await host.call('snapshot', { name: 'orphan' });
  await server.signal('SIGKILL');
  onTestFinished(() => server.cli(['stop'], { env: { ...env, STOCKADE_API_URL: '' } }));
  expect((await host.client.listTools()).tools).toHaveLength(10);
  const next = await host.sh('echo again');
  expect(next.text).toMatch(/^\[stockade: The earlier sandbox ended because the server was restarted\..*\nagain\n/);
  const listed = async (...args) =>
    (await server.cli([...args, '--json'], { env: { ...env, STOCKADE_API_URL: '' } })).stdout;
  process.kill(host.transport.pid, 'SIGKILL');
  await until(async () => (await listed('ls')).trim() === '[]', 'the sandbox to end');
  await until(async () => (await listed('snapshots', 'ls')).trim() === '[]', 'the snapshot to be removed');
});
