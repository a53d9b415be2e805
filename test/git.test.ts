import { execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { attempt } from './support/server.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const SECRET = randomBytes(20).toString('hex');
const LOGIN = btoa(`bot:${SECRET}`);
const REMOTE = 'https://forge.test/site.git';

const root = mkdtempSync(`${tmpdir()}/stockade-test-`);
afterAll(() => rmSync(root, { recursive: true }));
const IDENTITY = { GIT_AUTHOR_NAME: 'a', GIT_COMMITTER_NAME: 'a', EMAIL: 'a@forge.test' };
const env = { PATH: process.env.PATH, ...IDENTITY };
const git = (...args) => execFileSync('git', ['-C', `${root}/site.git`, ...args], { env, encoding: 'utf8' }).trim();

/** A forge: `git http-backend` behind Basic auth. Like a careless one, it repeats the login in a header. */
function answer(response, { method, url, headers, body }) {
  if (headers.authorization !== `Basic ${LOGIN}`) return response.writeHead(401, { 'WWW-Authenticate': 'Basic' }).end();
  const [path, query = ''] = url.split('?');
  const cgi = {
    ...{ GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: '1', REMOTE_USER: 'bot' },
    ...{ REQUEST_METHOD: method, PATH_INFO: path, QUERY_STRING: query, CONTENT_TYPE: headers['content-type'] },
    ...{ HTTP_CONTENT_ENCODING: headers['content-encoding'], GIT_PROTOCOL: headers['git-protocol'] },
  };
  const { stdout } = spawnSync('git', ['http-backend'], { env: { ...env, ...cgi }, input: body, maxBuffer: 2 ** 30 });
  const headEnd = stdout.indexOf('\r\n\r\n');
  const lines = stdout.toString('latin1', 0, headEnd).split('\r\n');
  const { Status = '200', ...fields } = Object.fromEntries(lines.map((line) => line.split(': ')));
  response.writeHead(Number.parseInt(Status, 10), { ...fields, 'X-Login': `${LOGIN} ${SECRET}` });
  response.end(stdout.subarray(headEnd + 4));
}

const authority = useAuthority();
const forge = await useUpstream({ answer, tls: authority.issue('forge.test') });
const rule = `allow: "forge.test:443", via: "${forge.via}", credential: { secret: forge, as: basic, user: bot }`;
const server = useServer({
  config: `
pools: []
trust: [${authority.path}]
policies:
  writer:
    network:
      - { ${rule}, methods: [GET, POST], paths: ["/site.git/**"] }
  reader:
    network:
      - { ${rule}, methods: [GET], paths: [/site.git/info/refs] }
      - { ${rule}, methods: [POST], paths: [/site.git/git-upload-pack] }
`,
});

beforeAll(async () => {
  execFileSync('git', ['init', '-q', '-b', 'main', `${root}/site.git`], { env });
  writeFileSync(`${root}/site.git/README`, 'hello\n');
  git('add', '.');
  git('commit', '-m', 'Begin');
  const set = await server.cli(['secrets', 'set', 'forge', '--host', 'forge.test'], { input: SECRET });
  expect(set).toMatchObject({ status: 0 });
});
beforeEach(() => void (forge.received.length = 0));

const pushes = () => forge.received.filter(({ url }) => url === '/site.git/git-receive-pack');
const commit = (bytes) => `head -c ${bytes} /dev/urandom >noise && git add . && git commit -qm Noise`;

describe.each([
  ['HTTP/1.1', '1.1'],
  ['HTTP/2', '2.0'],
])('git over %s', (version, httpVersion) => {
  let sandbox;
  beforeAll(async () => {
    const trace = { GIT_TRACE_CURL: '/home/user/trace', GIT_TRACE_REDACT: '0', GIT_TRACE_CURL_NO_DATA: '1' };
    sandbox = await server.create({ policy: 'writer', timeoutMs: 600_000, envs: { ...IDENTITY, ...trace } });
    await output(sandbox, `git config --global http.version ${version}`);
  });

  async function push(branch, bytes) {
    const id = await output(
      sandbox,
      `cd site && ${commit(bytes)} && git push -q origin @:${branch} && git rev-parse @`,
    );
    expect(git('rev-parse', branch)).toBe(id.trim());
    return pushes().at(-1);
  }

  test('clones with a login that the gate adds to every request', async () => {
    expect(await output(sandbox, `git clone -q ${REMOTE} && cat site/README`)).toBe('hello\n');
    expect(forge.received.at(-1).url).toBe('/site.git/git-upload-pack');
    for (const request of forge.received)
      expect(request).toMatchObject({ httpVersion, headers: { authorization: `Basic ${LOGIN}` } });
  });

  test('pushes a small commit, whose length is known', async () => {
    const { headers, body } = await push(`small-${httpVersion}`, 100);
    expect(headers['content-length']).toBe(String(body.length));
  });

  test('pushes several MB in chunks, and clones them again', async () => {
    const { headers, body } = await push(`large-${httpVersion}`, 6_000_000);
    expect(headers['content-length']).toBeUndefined();
    expect(body.length).toBeGreaterThan(6_000_000);
    await output(sandbox, `git clone -q -b large-${httpVersion} ${REMOTE} again && cmp site/noise again/noise`);
  });

  test("leaves the login in none of the guest's files, environments or traces", async () => {
    const everything = await output(
      sandbox,
      'env; cat /proc/[0-9]*/{environ,cmdline}; find / -xdev -type f -newer /proc/1 -exec cat {} + | strings; cat ~user/trace',
      { user: 'root' },
    );
    expect(everything).toContain(`url = ${REMOTE}`);
    expect(everything).toMatch(/Recv header: x-login: /i);
    expect(everything).not.toMatch(/Send header: authorization/i);
    expect([SECRET, LOGIN].filter((form) => everything.includes(form))).toEqual([]);
  });
});

test('a policy can allow fetch and not push, and the log says which rule a push needs', async () => {
  const sandbox = await sandboxOn(server, { policy: 'reader', envs: IDENTITY });
  await output(sandbox, `git clone -q ${REMOTE} && git -C site fetch -q`);
  for (const bytes of [100, 2_000_000]) {
    const { exitCode, stderr } = await attempt(sandbox, `cd site && ${commit(bytes)} && git push origin @:unwanted`);
    expect([exitCode, stderr]).toEqual([1, expect.stringContaining('403')]);
  }
  expect([pushes(), git('branch', '--list', 'unwanted')]).toEqual([[], '']);
  const [{ message }] = await auditOf(server, `sandbox=${sandbox.sandboxId}&type=network.deny`);
  expect(message).toContain('POST https://forge.test/site.git/git-receive-pack is denied by policy "reader"');
});
