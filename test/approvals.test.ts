import { createHash, createHmac, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { auditOf, ownServer, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, STOCKADE, until } from './support/server.ts';
import { startSession, terminalSession } from './support/session.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const authority = useAuthority();
const api = await useUpstream({ tls: authority.issue('api.test'), answer: (response) => response.end('done\n') });
const raw = await useUpstream();
const hook = await useUpstream();
const hookKey = randomBytes(32);

const configWith = (timeout) => `
pools: [{ size: 1 }]
defaultPolicy: careful
approvals: { timeout: ${timeout} }
trust: [${authority.path}]
webhooks: [{ url: "http://${hook.via}/", secret: "whsec_${hookKey.toString('base64')}", events: [approval] }]
policies:
  careful:
    callerMayAllow: ["*.extra.test"]
    network:
      - { allow: api.test, methods: [GET], via: "${api.via}" }
      - { ask: api.test, methods: [POST], via: "${api.via}" }
      - { ask: api.test, methods: [PATCH], via: "${api.via}", credential: { secret: forge, as: bearer } }
      - { ask: "db.test:5432", via: "${raw.via}" }
`;
const server = useServer({ config: configWith('5m') });

const APPROVALS = '/stockade/v1/approvals';
const post = (body, more = '') => `curl -sS ${more} -d '${body}' https://api.test/pay`;
const bodies = () => api.received.map(({ body }) => String(body));
const waiting = async (on = server) => (await on.api('GET', APPROVALS)).body;
const asked = (on = server) => until(async () => (await waiting(on))[0], 'a request to be held');
const answer = (id, verb, options) => server.api('POST', `${APPROVALS}/${id}/${verb}`, options);
const newKey = async (body) => (await server.api('POST', '/stockade/v1/keys', { body })).body;

beforeEach(async () => {
  await until(async () => (await waiting()).length === 0, "the last test's requests to go");
  api.received.length = 0;
});

describe('a held request', () => {
  test('is sent only once it is approved, exactly as it was shown, and only once', async () => {
    const sandbox = await sandboxOn(server);
    const body = randomBytes(300_000);
    await sandbox.files.write('body', new Blob([body]));
    const send = () => attempt(sandbox, "curl -sS -H 'X-Note: a  b' --data-binary @body 'https://api.test/pay?to=%61'");
    const first = send();
    const { id, digest } = await asked();
    const { method, url, headers, bodyBase64 } = (await server.api('GET', `${APPROVALS}/${id}`)).body.request;
    expect([method, url, bodyBase64]).toEqual(['POST', 'https://api.test/pay?to=%61', body.toString('base64')]);
    const hash = createHash('sha256').update(JSON.stringify([method, url, headers]));
    expect([digest, api.received]).toEqual([hash.update(body).digest('hex'), []]);

    expect((await server.cli(['approvals', 'approve', id, '--digest', '0'.repeat(64)])).status).toBe(125);
    expect(api.received).toEqual([]);
    expect((await server.cli(['approvals', 'approve', id, '--digest', digest])).status).toBe(0);
    expect((await first).stdout).toBe('done\n');
    expect(api.received).toMatchObject([{ method, url: '/pay?to=%61', headers: { 'x-note': 'a  b' } }]);
    expect(api.received[0].body.equals(body)).toBe(true);
    const framing = /^(:|host$|content-length$|connection$)/;
    const names = (all) => all.map((name) => name.toLowerCase()).filter((name) => !framing.test(name));
    expect(names(Object.keys(api.received[0].headers))).toEqual(names(headers.map(([name]) => name)));

    const second = send();
    const again = await asked();
    expect([again.digest, (await answer(id, 'approve')).status]).toEqual([digest, 404]);
    await server.cli(['approvals', 'deny', again.id, '--note', 'once is enough']);
    expect([(await second).stdout, api.received.length]).toEqual([expect.stringContaining('once is enough'), 1]);
  });

  test("cannot be seen or answered with a runner key, or by another project's approver", async () => {
    const sandbox = await sandboxOn(server);
    const sent = attempt(sandbox, post('mine'));
    const { id } = await asked();
    const statuses = async ({ key }) => [
      (await server.api('GET', APPROVALS, { key })).body.length ?? 'refused',
      (await server.api('GET', `${APPROVALS}/${id}`, { key })).status,
      (await answer(id, 'approve', { key })).status,
      (await answer(id, 'deny', { key })).status,
    ];
    const runner = await newKey({ role: 'runner' });
    expect(await statuses(runner)).toEqual(['refused', 403, 403, 403]);
    expect((await server.api('GET', '/stockade/v1/approval-events', { key: runner.key })).status).toBe(403);
    for (const role of ['approver', 'admin'])
      expect(await statuses(await newKey({ role, project: 'other' }))).toEqual([0, 404, 404, 404]);
    expect(bodies()).toEqual([]);
    expect(await statuses(await newKey({ role: 'approver' }))).toEqual([1, 200, 200, 404]);
    expect([(await sent).stdout, bodies()]).toEqual(['done\n', ['mine']]);
  });

  test('is not settled by a key that is revoked while its answer arrives, or with a note that is not one line', async () => {
    void attempt(await sandboxOn(server), post('late')).catch(() => {});
    const [{ id }, approver] = [await asked(), await newKey({ role: 'approver' })];
    const headers = { 'X-API-Key': approver.key, Expect: '100-continue' };
    const slow = request(`${server.url}${APPROVALS}/${id}/approve`, { method: 'POST', headers });
    await once(slow, 'continue');
    await server.api('DELETE', `/stockade/v1/keys/${approver.id}`);
    const [reply] = await once(slow.end('{}'), 'response');
    expect(reply.resume().statusCode).toBe(401);
    expect((await answer(id, 'deny', { body: { note: 'no\n\x1b[2J' } })).status).toBe(400);
    expect([(await waiting()).length, bodies()]).toEqual([1, []]);
  });

  test('of any project is open to an operator, and watched only by its own, until their key is revoked', async () => {
    const watch = ({ key }) =>
      startSession(STOCKADE, ['approvals', 'watch', '--json'], { ...server.env, STOCKADE_API_KEY: key });
    const own = await newKey({ role: 'approver', project: 'team' });
    const [watcher, outsider] = [watch(own), watch(await newKey({ role: 'approver' }))];
    const { key: apiKey } = await newKey({ project: 'team', policies: ['careful'] });
    const sent = attempt(await sandboxOn(server, { apiKey }), post('theirs'));
    const { id } = await asked();
    await watcher.shows('\n');
    await server.api('DELETE', `/stockade/v1/keys/${own.id}`);
    await answer(id, 'approve');
    expect([(await sent).stdout, await watcher.status]).toEqual(['done\n', 125]);
    expect(JSON.parse(watcher.text())).toMatchObject({ type: 'asked', approval: { id, project: 'team' } });
    void attempt(await sandboxOn(server), post('ours')).catch(() => {});
    await outsider.shows('"project":"default"');
    expect(outsider.text()).not.toContain(id);
  });

  test.each([
    ['--http2', 0],
    ['--http1.1', 1500],
  ])('is withdrawn when the program hangs up, or its sandbox ends: curl %s', async (version, patienceMs) => {
    const sandbox = await sandboxOn(server);
    for (const end of [(command) => command.kill(), () => sandbox.kill()]) {
      const command = await sandbox.commands.run(post('gone', version), { background: true });
      const { id } = await asked();
      // In HTTP/1, an end that follows the request at once only says that no more will be sent.
      await sleep(patienceMs);
      await end(command);
      await until(async () => (await waiting()).length === 0, 'the withdrawal');
      expect((await answer(id, 'approve')).status).toBe(404);
    }
    expect(bodies()).toEqual([]);
  });

  test('is denied by silence', async () => {
    const hasty = await ownServer({ config: configWith('1s') });
    const { stdout } = await attempt(await hasty.create(), post('unheard', '-w %{http_code}'));
    expect([stdout, bodies()]).toEqual([expect.stringMatching(/Nobody answered within 1s.*403$/s), []]);
    expect(await auditOf(hasty, 'type=approval.deny')).toMatchObject([{ details: { outcome: 'expired' } }]);
  });

  test('is denied by a crash of the server', async () => {
    const fragile = await ownServer({ config: configWith('5m') });
    const sandbox = await fragile.create();
    await sandbox.commands.run(`${post('lost')}; echo $? >status`, { background: true });
    const { id } = await asked(fragile);
    await fragile.signal('SIGKILL');
    await fragile.start();
    expect((await fragile.api('POST', `${APPROVALS}/${id}/approve`)).status).toBe(404);
    const status = await until(() => sandbox.files.read('status').catch(() => ''), 'curl to fail');
    expect([Number(status) > 0, await waiting(fragile), bodies()]).toEqual([true, [], []]);
    expect(await auditOf(fragile, 'type=approval.request')).toMatchObject([{ details: { id } }]);
  });

  test('reaches the log and a signed webhook with no body, query, header or secret', async () => {
    await server.cli(['secrets', 'set', 'forge', '--host', 'api.test'], { input: 'PRIVATE-value' });
    const sandbox = await sandboxOn(server);
    const sent = attempt(sandbox, "curl -sS -X PATCH -H 'X-A: PRIVATE' -d PRIVATE https://api.test/pay?PRIVATE");
    const told = (type) =>
      until(() => hook.received.find(({ body }) => body.includes(sandbox.sandboxId) && body.includes(type)), type);
    const { headers, body } = await told('approval.request');
    const signed = `${headers['webhook-id']}.${headers['webhook-timestamp']}.${body}`;
    expect(headers['webhook-signature']).toBe(`v1,${createHmac('sha256', hookKey).update(signed).digest('base64')}`);
    const { details } = JSON.parse(body).data;
    expect(details).toMatchObject({ method: 'PATCH', path: '/pay', bodyBytes: 7, credential: 'the secret forge' });
    expect(JSON.stringify(await server.api('GET', `${APPROVALS}/${details.id}`))).not.toContain('PRIVATE-value');
    await answer(details.id, 'approve', { body: { digest: details.digest } });
    await Promise.all([sent, told('approval.allow')]);
    expect(api.received).toMatchObject([{ headers: { authorization: 'Bearer PRIVATE-value' } }]);
    const entries = (await auditOf(server, `sandbox=${sandbox.sandboxId}`)).filter(
      ({ type }) => type !== 'command.start',
    );
    expect(JSON.stringify([entries, hook.received.map((message) => String(message.body))])).not.toContain('PRIVATE');
  });

  test('is listed and shown as text', async () => {
    const sandbox = await sandboxOn(server);
    const hostile = String.raw`printf 'a\033[2J\342\200\256\nThere is no body.' | curl -s --data-binary @- https://api.test/pay?x`;
    await sandbox.commands.run(hostile, { background: true });
    const { id } = await asked();
    expect((await server.cli(['approvals'])).stdout).toMatch(new RegExp(`${id} .* 26B +POST https://api.test/pay\\?…`));
    expect((await server.cli(['approvals', 'show', id])).stdout).toContain('| a‹1B›[2J‹202E›\n  | There is no body.\n');
    expect(JSON.parse((await server.cli(['approvals', '--json'])).stdout)).toMatchObject([{ id }]);
  });

  test('may be a connection, which is not dialled before it is approved', async () => {
    const sandbox = await sandboxOn(server);
    const talk = String.raw`exec 3<>/dev/tcp/db.test/5432; printf '\0\0hello\r\n\r\n' >&3; head -1 <&3`;
    const reply = attempt(sandbox, talk);
    const { id, summary } = await asked();
    expect([summary, raw.connections]).toEqual(['a connection to db.test:5432', 0]);
    await answer(id, 'approve');
    expect([(await reply).stdout, raw.connections]).toEqual([expect.stringContaining('400 Bad Request'), 1]);
  });
});

/** `script` runs in the sandbox. `around` puts the CLI's command in a line of the host's shell. */
const runOnTerminal = (script, { options = '', around = (cli) => `exec ${cli}`, env } = {}) =>
  terminalSession(around(`'${STOCKADE}' run ${options} bash -c "$SCRIPT"`), { ...server.env, SCRIPT: script, ...env });

/** Waits until the question has been put `count` times, and gives the code. */
const codeOf = (session, count = 1) =>
  until(() => [...session.text().matchAll(/type (\w{4}) and Enter[^>]*> /g)][count - 1]?.[1], 'the prompt');

describe('the prompt of run', () => {
  test.each([
    ['a terminal', {}],
    ["the guest's own terminal", { options: '-t' }],
    ['pipes', { around: (cli) => `echo | ${cli} 2>&1 | cat` }],
  ])('with stdin and stdout on %s, approves on its code alone', async (_, how) => {
    const session = runOnTerminal(post('amount=5'), how);
    const code = await codeOf(session);
    expect(session.text()).toContain('| amount=5');
    session.type('y\r');
    await session.shows('That is not the code');
    expect(bodies()).toEqual([]);
    session.type(`x\x7f${code.slice(0, 2)}\x1b[12;1R\x1b[?1;2c${code.slice(2)}\r`);
    expect([await session.status, bodies()]).toEqual([0, ['amount=5']]);
    expect(session.text()).toContain('done');
  });

  test('cannot be faked: what is typed at a copy of it approves nothing', async () => {
    const fake = 'echo "To allow this GET, type acde and Enter."; echo -n "> "; read typed';
    const session = runOnTerminal(`${fake}; ${post('$typed')} & ${post('evil')}; wait`, { options: '-t' });
    session.type(`${await codeOf(session)}\r`);
    await codeOf(session, 2);
    expect(bodies()).toEqual([]);
    session.type('n use staging\r');
    await codeOf(session, 3);
    session.type('n\r');
    expect([await session.status, bodies()]).toEqual([0, []]);
    expect(session.text()).toContain('denied it: use staging');
  });

  test("holds the guest's output and input, and undoes what it did to the terminal", async () => {
    const spoil = String.raw`printf '\033[?1049h\033[8m\033(0\033[1;2r\033[?7l\033[?1003h\005\033[3'`;
    const chatter = 'while sleep 0.02; do [ -e stop ] && break; printf NOISE; done &';
    const script = `${spoil}; ${chatter} ${post('a')}; touch stop; read next; echo "got [$next]"`;
    const session = runOnTerminal(script, { options: '-t' });
    const code = await codeOf(session);
    // So much that a second reader of the terminal would get some.
    session.type(`${'secret'.repeat(10_000)}\r`);
    await codeOf(session, 2);
    session.type(`${code}\r`);
    await session.shows('done');
    session.type('later\r');
    await session.shows('got [later]');
    const text = session.text();
    const [reset, prompt] = text.slice(text.indexOf('\x18'), text.lastIndexOf(code)).split('asks for approval');
    for (const sequence of ['[?1049l', '[0m', '(B', '[r', '[?7h', '[?1003l'])
      expect(reset).toContain(`\x1b${sequence}`);
    expect(reset + prompt).not.toContain('NOISE');
    expect(text.slice(text.lastIndexOf(code))).toContain('\x1b[?1049h\x1b[?7l\x1b[?1003h');
    expect(text).not.toContain('\x05');
  });

  test('throws away what was typed ahead', async () => {
    const around = (cli) => `echo ready; read go; ${cli} </dev/null`;
    const session = runOnTerminal(post('a'), { around });
    await session.shows('ready');
    session.type('go\nn\n');
    session.type(`${await codeOf(session)}\r`);
    expect([await session.status, bodies()]).toEqual([0, ['a']]);
  });

  test('says when it shows only a part, and shows more on Enter', async () => {
    const session = runOnTerminal('seq 1001 1030 | curl -s --data-binary @- https://api.test/pay');
    await codeOf(session);
    expect(session.text()).toContain('NOT ALL OF IT IS SHOWN');
    expect(session.text()).not.toContain('| 1030');
    session.type('\r');
    await codeOf(session, 2);
    expect(session.text().split('| 1030')[1]).not.toContain('NOT ALL');
  });

  test('ends on an answer from elsewhere, and gives the terminal back as it was', async () => {
    const around = (cli) => `was=$(stty -g); ${cli}; [ $was = $(stty -g) ] && echo same`;
    const session = runOnTerminal(`${post('a')}; read next; echo "got [$next]"`, { around });
    await codeOf(session);
    session.type('half');
    await session.shows('> half');
    await answer((await asked()).id, 'approve');
    await session.shows('done');
    session.type('later\r');
    expect([await session.status, session.text()]).toEqual([0, expect.stringMatching(/got \[later\]\s+same/)]);
  });

  test.each(['', '-t'])('on Ctrl-C denies, and interrupts the command: run %s', async (options) => {
    const session = runOnTerminal(`${post('a')}; sleep 60`, { options });
    await codeOf(session);
    session.type('\x03');
    expect([await session.status, bodies()]).toEqual([130, []]);
  });

  test('gives way to the id and the command, with a runner key or no terminal', async () => {
    const { key } = await newKey({ policies: ['careful'] });
    const starts = [
      () => runOnTerminal(post('a'), { env: { STOCKADE_API_KEY: key } }),
      () => startSession('setsid', ['-w', STOCKADE, 'run', 'sh', '-c', post('a')], server.env),
    ];
    for (const start of starts) {
      const session = start();
      const id = await until(() => /approvals approve (\w+)/.exec(session.text() + session.errors())?.[1], 'the id');
      await server.cli(['approvals', 'approve', id]);
      expect([await session.status, session.text()]).toEqual([0, expect.not.stringContaining('and Enter')]);
    }
    expect(bodies()).toEqual(['a', 'a']);
  });

  test('also serves "approvals watch", where Ctrl-C answers nothing', async () => {
    const sandbox = await sandboxOn(server);
    const session = terminalSession(`exec '${STOCKADE}' approvals watch`, server.env);
    await sandbox.commands.run(`${post('a')}; ${post('b')}`, { background: true });
    session.type(`${await codeOf(session)}\r`);
    await codeOf(session, 2);
    session.type('\x03');
    expect([await session.status, bodies(), (await waiting()).length]).toEqual([130, ['a'], 1]);
  });
});

describe('the denials of run', () => {
  const denied = async (script, ...options) => (await server.cli(['run', ...options, 'sh', '-c', script])).stderr;

  test('reach stderr once each, with the rule to add, though the command hides them and exits at once', async () => {
    const put = 'curl -so /dev/null -X PUT https://api.test/a';
    const stderr = await denied(`printf half >&2; ${put}; ${put}; exec ${put}b`);
    expect(stderr.match(/^stockade: PUT \S+ is denied/gm)).toHaveLength(2);
    expect(stderr).toContain('- { allow: api.test, methods: [PUT], paths: ["/ab"] }');
    expect([stderr.includes('--allow'), api.received]).toEqual([false, []]);
  });

  test('name the flag only where it would do, and the flag does', async () => {
    const lookUp = (name, ...options) => server.cli(['run', ...options, 'getent', 'hosts', name]);
    expect((await lookUp('a.extra.test')).stderr).toContain('--allow a.extra.test\n');
    expect(await lookUp('a.extra.test', '--allow', 'a.extra.test')).toMatchObject({ status: 0, stderr: '' });
    expect((await lookUp('other.test')).stderr).toMatch(/^stockade: Looking up other.test is denied(?!.*--allow)/s);
    const beyond = await lookUp('other.test', '--allow', 'other.test');
    expect(beyond).toMatchObject({ status: 125, stderr: expect.stringContaining('is beyond what policy') });
  });

  test('are bounded, and say so', async () => {
    const stderr = await denied('curl -s -X PUT "https://api.test/[1-150]" >/dev/null');
    expect(stderr.match(/is denied/g)).toHaveLength(100);
    expect(stderr).toMatch(/further denials are not shown.*stockade logs s\w+\n$/);
  });

  test('show on a raw terminal, whatever the guest has concealed', async () => {
    const script = String.raw`printf 'a\033[8m\033[3'; sleep 0.5; getent hosts other.test; read end`;
    const session = runOnTerminal(script, { options: '-t' });
    await session.shows('\x18\x1b[0m\x1b(B\x0f\x1b[?7h\r\nstockade: Looking up other.test is denied');
  });
});
