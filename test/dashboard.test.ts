import { beforeAll, describe, expect, test } from 'vitest';
import { auditOf, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';
import { ask } from './support/serving.ts';
import { newKey } from './support/sessions.ts';

const server = useServer({ config: 'pools: []\npolicies: { hidden: { network: [{ allow: wiki.example }] } }' });

const admin = (method, path, key, body) => server.api(method, `/stockade/v1${path}`, { key, body });
const signIn = (secret, headers) => server.api('POST', '/dashboard/sign-in', { key: null, body: { secret }, headers });
const tokenOf = async (secret) => (await signIn(secret)).body.token;
const linkOf = async (key) => new URL((await admin('POST', '/dashboard-links', key)).body.url).hash.slice(1);
const statusOf = async (key) => (await admin('GET', '/server', key)).status;

describe('the pages', () => {
  test('allow no inline script, no other origin and no framing, and set no cookie', async () => {
    for (const name of ['', 'web-main.js', 'web-style.css', 'web-icon.svg']) {
      const { status, headers } = await fetch(`${server.url}/dashboard/${name}`);
      const policy = headers.get('Content-Security-Policy');
      expect([status, headers.get('X-Content-Type-Options'), headers.get('Set-Cookie')]).toEqual([
        200,
        'nosniff',
        null,
      ]);
      expect(policy.split('; ')).toEqual(
        expect.arrayContaining([
          "default-src 'none'",
          "script-src 'self'",
          "frame-ancestors 'none'",
          "base-uri 'none'",
        ]),
      );
      expect(policy).not.toMatch(/unsafe|\*|data:|blob:/);
    }
    expect((await signIn(server.key)).headers.get('Set-Cookie')).toBe(null);
  });

  test("are where a browser is sent, and give out none of the server's other files", async () => {
    expect((await fetch(server.url, { headers: { Accept: 'text/html' } })).url).toBe(`${server.url}/dashboard/`);
    for (const name of [
      'server.mjs',
      'guarantees.md',
      'web-none.js',
      'web-main.js%2F..%2Fweb-main.js',
      '.%2Fweb-main.js',
    ])
      expect((await fetch(`${server.url}/dashboard/${name}`)).status, name).toBe(404);
  });

  test("are served on the API's own host only, and take no sign-in from another origin", async () => {
    const sandbox = await sandboxOn(server);
    for (const host of [sandbox.getHost(3000), sandbox.getHost(49_983), 'other.example'])
      expect((await ask(server, host, '/dashboard/')).status, host).toBeGreaterThanOrEqual(400);
    expect((await signIn(server.key, { Origin: `http://${sandbox.getHost(3000)}` })).status).toBe(403);
  });
});

describe('a sign-in', () => {
  test('comes from a link that works once, is no key itself, and never holds the key', async () => {
    const { stdout } = await server.cli(['dashboard']);
    const [page, link] = stdout.trim().split('#');
    expect([page, await statusOf(link)]).toEqual([`${server.url}/dashboard/`, 401]);
    const replies = await Promise.all([signIn(link), signIn(link)]);
    expect(replies.map(({ status }) => status).sort()).toEqual([201, 401]);
    const { token } = replies.find(({ status }) => status === 201).body;
    expect(await statusOf(token)).toBe(200);
    expect(stdout + token).not.toContain(server.key.slice(4));
    const entries = await auditOf(server, 'type=dashboard');
    expect(entries.map(({ type }) => type)).toEqual(expect.arrayContaining(['dashboard.link', 'dashboard.enter']));
    for (const secret of [link, token]) expect(JSON.stringify(await auditOf(server))).not.toContain(secret);
  });

  test("has its key's role, and ends when that is revoked", async () => {
    const { id, key } = await newKey(server);
    const [token, link] = [await tokenOf(` ${key}\r\n`), await linkOf(key)];
    expect([await statusOf(token), (await admin('GET', '/keys', token)).status]).toEqual([200, 403]);
    await admin('DELETE', `/keys/${id}`);
    expect([await statusOf(token), (await signIn(link)).status]).toEqual([401, 401]);
  });

  test('expires, and can make nothing that would sign in after it', async () => {
    const { token, expiresAt } = (await signIn(server.key)).body;
    expect(Date.parse(expiresAt) - Date.now()).toBeLessThanOrEqual(12 * 3_600_000);
    expect((await admin('POST', '/keys', token, { role: 'admin' })).body.expiresAt).toBe(expiresAt);
    expect([(await signIn(token)).status, (await admin('POST', '/dashboard-links', token)).status]).toEqual([403, 403]);

    const brief = await newKey(server, { expiresInMs: 600_000 });
    expect((await signIn(brief.key)).body.expiresAt).toBe(brief.expiresAt);
  });

  test('can be ended by itself, or with all the others and their links by the key', async () => {
    const { key } = await newKey(server);
    const [first, second, link] = [await tokenOf(key), await tokenOf(key), await linkOf(key)];
    const anothers = await tokenOf(server.key);
    await admin('DELETE', '/dashboard-sign-ins', first);
    expect([await statusOf(first), await statusOf(second)]).toEqual([401, 200]);
    const { stdout } = await server.cli(['dashboard', '--sign-out', '--json'], { env: { STOCKADE_API_KEY: key } });
    expect(JSON.parse(stdout)).toEqual({ ended: 2 });
    expect([await statusOf(second), (await signIn(link)).status]).toEqual([401, 401]);
    expect([await statusOf(key), await statusOf(anothers)]).toEqual([200, 200]);
  });
});

describe('each key sees only what it may', () => {
  let path;
  let keys;
  beforeAll(async () => {
    const sandbox = await server.create({ metadata: { Team: 'Search' } });
    await attempt(sandbox, 'getent hosts files.example');
    path = `/sandboxes/${sandbox.sandboxId}`;
    const made = [{}, { role: 'approver' }, { role: 'admin', project: 'other' }].map((body) => newKey(server, body));
    const [runner, approver, stranger] = (await Promise.all(made)).map(({ key }) => key);
    keys = { runner, approver, stranger };
  });

  test('of a sandbox and its timeline', async () => {
    const denials = async (key) => (await admin('GET', `${path}/timeline?kind=denials`, key)).body;
    const [denial] = await until(
      async () => (await denials(keys.runner)).length > 0 && denials(keys.runner),
      'a denial',
    );
    expect(denial).toMatchObject({ type: 'network.deny', decision: { suggestion: '- { allow: files.example }' } });
    expect([denial.details, (await denials(server.key))[0].details.host]).toEqual([undefined, 'files.example']);
    for (const route of [path, `${path}/timeline`]) {
      expect((await admin('GET', route, keys.approver)).status).toBe(403);
      expect((await admin('GET', route, keys.stranger)).status).toBe(404);
    }
  });

  test('of the list of sandboxes, policies and the audit log', async () => {
    const found = async (key) => (await admin('GET', '/sandbox-overview?text=team%3DSEARCH', key)).body.matching;
    expect([await found(keys.runner), await found(keys.stranger)]).toEqual([1, 0]);
    const policies = async (key) => (await admin('GET', '/policies', key)).body.map(({ id }) => id).sort();
    expect(await policies(keys.runner)).toEqual(['default', 'strict']);
    expect(await policies(server.key)).toContain('hidden');
    const entries = async (key) => (await admin('GET', '/audit/search?text=files.example', key)).body.entries;
    expect([await entries(keys.runner), await entries(keys.stranger)]).toEqual([undefined, []]);
    expect((await entries(server.key)).length).toBeGreaterThan(0);
    for (const route of ['/sandbox-overview', '/policies', '/budgets'])
      expect((await admin('GET', route, keys.approver)).status).toBe(403);
  });
});
