import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Stockade } from '../src/client/index.ts';
import { runningServer } from '../src/config/data-dir.ts';
import { auditOf, sandboxOn, useServer } from './support/fixtures.ts';
import { npmPackage, useRegistry } from './support/registries.ts';
import { scratchDirectory } from './support/scratch.ts';
import { run, STOCKADE, TestServer, until } from './support/server.ts';
import { ask } from './support/serving.ts';
import { startSession, terminalSession } from './support/session.ts';

const EXAMPLE = resolve(import.meta.dirname, '../examples/deploy');
/** It answers with what its path, a shell command, prints. */
const SHELL = `require('http').createServer((request, reply) => {
  require('child_process').exec(decodeURIComponent(request.url.slice(1)), (_, out, errors) => reply.end(out + errors));
}).listen(process.env.PORT, () => console.log('up \\x1b]0;title\\x07'));`;

const registry = await useRegistry(npmPackage('/', 'tool'));
const server = useServer({
  env: { npm_config_registry: `http://${registry.via}/` },
  config: `
pools: []
policies:
  careful: { deploy: ask }
  locked: { deploy: allow, filesystem: { root: read-only, sudo: false } }`,
});
let deployments;
beforeAll(() => {
  ({ deployments } = new Stockade({ url: server.url, key: server.key }));
});

function directoryOf(files, name = 'My App') {
  const root = `${scratchDirectory()}/${name}`;
  for (const [path, text] of Object.entries({ 'app.js': SHELL, ...files })) {
    mkdirSync(dirname(`${root}/${path}`), { recursive: true });
    writeFileSync(`${root}/${path}`, text);
  }
  return root;
}

async function inside(name, command) {
  const headers = { 'E2B-Traffic-Access-Token': await deployments.token(name) };
  return (await ask(server, `${name}--default.sbx.localhost`, `/${encodeURIComponent(command)}`, headers)).text;
}

const cli = (line, ...more) => server.cli([...line.split(' '), ...more]);
const json = async (line) => JSON.parse((await cli(`${line} --json`)).stdout);
const failure = (text) => ({ status: 125, stdout: '', stderr: expect.stringContaining(text) });

describe('a directory', () => {
  const FILES = { '.env': 'KEY=1', '.git/config': '', 'a.log': '', '.stockadeignore': '*.log', 'package.json': '{}' };
  const BUILD = 'npm install --no-audit --silent tool; echo "$WHO" >built';

  test('is built with the registries open, is served without them or its secrets, and says how to try it', async () => {
    const flags = ['--port', '3000', '-e', 'WHO=me', '-e', 'OLD=1', '--idle', 'never', '--build', BUILD];
    const { stdout, stderr } = await cli('deploy', directoryOf(FILES), ...flags, '--', 'node', 'app.js');
    expect(stdout, stderr).toBe(`http://my-app--default.sbx.localhost:${server.port}\n`);
    expect(stderr).toContain('left out, as they may hold secrets: .env, .git');
    const files = '.stockadeignore app.js built node_modules package-lock.json package.json';
    expect(await inside('my-app', 'echo $PWD $(ls -A) $(cat built) $(node -p "require(\'tool\')")')).toBe(
      `/home/user/app ${files} me tool\n`,
    );
    expect((await deployments.get('my-app')).version.network.allowOut).toBeUndefined();
    expect(await json('ls')).toEqual([]);
    const pasted = `${/curl .*/.exec(stderr)[0]}/id%20-un`;
    expect((await run('sh', ['-c', pasted], { env: server.env })).stdout).toBe('user\n');
  });

  test('is deployed again with only what changed, and says what it kept', async () => {
    const { stderr } = await cli(
      'deploy',
      directoryOf({ new: '' }),
      '--build',
      'echo $WHO$OLD >built',
      '--unset',
      'OLD',
    );
    expect(stderr).toContain(
      'Kept from version 1: command node app.js, port 3000, template base, env WHO, policy default, idle never\n',
    );
    expect(await inside('my-app', 'echo $(ls -A) $(cat built)')).toBe('app.js built new me\n');
    const settings = await cli('deploy --name my-app --port 4000 --public');
    expect(settings.stderr).toContain('Kept from version 2: the files, command node app.js, template base, build');
    expect((await ask(server, new URL(settings.stdout).host, '/ls')).text).toBe('app.js\nbuilt\nnew\n');
  });

  test('that fails to build or to start shows why, once, and the last version serves on', async () => {
    const directory = directoryOf({ 'app.js': 'console.error("no" + " database"); process.exit(3)' });
    const built = await cli('deploy', directory, '--build', 'curl -s other.test; exit 4');
    expect(built).toEqual(failure('The build exited with'));
    expect(built.stderr).toContain('--allow other.test');
    const started = await cli('deploy', directory, '--no-build');
    expect(started).toEqual(failure('did not start'));
    expect(started.stderr.match(/no database/g)).toHaveLength(1);
    expect(await inside('my-app', 'echo $PORT')).toBe('4000\n');
    expect(await json('ls')).toEqual([]);
  });

  test('is listed, shown, read, rolled back, restarted and removed', async () => {
    const following = startSession(STOCKADE, ['deployments', 'logs', '-f', '--json', 'my-app'], server.env);
    const [list, shown, logs, link] = await Promise.all(
      ['ls', 'show my-app', 'logs my-app', 'open my-app'].map((words) => cli(`deployments ${words}`)),
    );
    expect(list.stdout).toMatch(/^my-app +running +3 +0 +public +http:/m);
    expect(shown.stdout).toMatch(/^env +WHO\n.*^3 \(current\) .* node app.js$/ms);
    expect([logs.stdout, logs.stderr]).toEqual([
      expect.stringContaining('up '),
      expect.stringContaining('no database'),
    ]);
    expect(link.stdout).toBe(`http://my-app--default.sbx.localhost:${server.port}\n`);
    const back = await json('deployments rollback my-app 1');
    expect(back).toMatchObject({ access: 'token', version: { number: 1, envNames: ['WHO', 'OLD'] } });
    expect((await json('deployments open my-app')).url).toContain('/.stockade/enter?link=');
    expect((await json('deployments restart my-app')).sandbox).not.toBe(back.sandbox);
    expect(await cli('deployments rm none my-app')).toMatchObject({ status: 125, stdout: 'my-app\n' });
    expect(await following.status).toBe(0);
    const lines = following.text().trim().split('\n');
    expect(lines.map((line) => JSON.parse(line))).toContainEqual({ type: 'stdout', text: 'up \x1b]0;title\x07\n' });
  });
});

test("a sandbox's files are deployed as they are, with its variables", async () => {
  const sandbox = await sandboxOn(server, { envs: { WHO: 'it' } });
  await sandbox.files.write('site/app.js', SHELL);
  const { stderr } = await cli(`deploy --from ${sandbox.sandboxId} --name copy --port 3000 -w site -- node app.js`);
  await sandbox.kill();
  expect(await inside('copy', 'echo $PWD $WHO'), stderr).toBe('/home/user/site it\n');
});

test('a mistake is refused before any sandbox is made', async () => {
  const app = directoryOf({});
  const made = async () => (await auditOf(server, 'type=sandbox.create')).length;
  const before = await made();
  const mistakes = [
    ['Put the command after "--"', app, 'node'],
    ['part of a host name', app, '--name', 'a--b'],
    ['needs the port', app, '--', 'node'],
    ['There is no command to run', app, '--port', '80'],
    ['is not a directory', `${app}/app.js`],
    ['whose files could be kept', '--name', 'none', '--port', '80'],
    ['deploy: allow', app, '--port', '80', '--policy', 'strict', '--', 'node'],
    ['allows no public previews', app, '--port', '80', '--policy', 'locked', '--public', '--', 'node'],
  ];
  const results = await Promise.all(mistakes.map(([, ...args]) => cli('deploy', ...args)));
  expect(results).toEqual(mistakes.map(([text]) => failure(text)));
  expect(await made()).toBe(before);
});

test('the API alone takes a gzipped tar, whose links lead no file out of its directory', async () => {
  const app = directoryOf({ planted: '' });
  symlinkSync('/tmp', `${app}/out`);
  mkdirSync(`${app}/tmp`);
  const tar = execFileSync('tar', [
    '-czC',
    app,
    '--transform=s,^planted,out/planted,',
    'app.js',
    'tmp',
    'out',
    'planted',
  ]);
  const directory = { upload: await deployments.upload(tar) };
  const body = { name: 'plain', directory, policy: 'locked', port: 3000, command: ['node', 'app.js'] };
  const post = (more) => server.api('POST', '/stockade/v1/deployments', { body: { ...body, ...more } });
  expect(await post()).toMatchObject({ status: 200, body: { state: 'running', label: 'plain--default' } });
  expect(await inside('plain', 'ls /tmp/planted tmp/planted 2>&-')).toBe('tmp/planted\n');
  const failed = await post({ directory: { ...directory, build: 'echo sorry; exit 1' } });
  expect([failed.status, failed.body.message]).toEqual([400, expect.stringContaining('Its last output:\nsorry')]);
  expect((await post({ directory: { upload: await deployments.upload(Buffer.alloc(2000, 'x')) } })).status).toBe(400);
  const { paths } = (await server.api('GET', '/stockade/v1/openapi.json')).body;
  expect(Object.keys(paths['/stockade/v1/deployments'].post.responses[200].content)).toContain('application/json');
});

describe('an approval', () => {
  const line = (name) => `deploy '${EXAMPLE}/app' --name ${name} --policy careful --port 3000 -- node server.mjs`;

  test('is asked for at the terminal, with what would run', async () => {
    const session = terminalSession(`exec '${STOCKADE}' ${line('asked')}`, server.env);
    const code = await until(() => /type (\w{4}) and Enter[^>]*> /.exec(session.text())?.[1], 'the prompt');
    expect(session.text()).toMatch(/It is a new version of the deployment asked. This would run:.*"server.mjs"/s);
    expect((await deployments.list()).map(({ name }) => name)).not.toContain('asked');
    session.type(`${code}\r`);
    expect([await session.status, await inside('asked', '')]).toEqual([0, 'Hello from a sandbox\n']);
  });

  test('is waited for without one, and is withdrawn by Ctrl-C', async () => {
    const session = startSession('sh', ['-c', `exec setsid '${STOCKADE}' ${line('left')}`], server.env);
    await until(() => session.errors().includes('stockade approvals approve a'), 'the way to answer');
    const count = async (what) => (await server.api('GET', `/stockade/v1/${what}`)).body.length;
    expect([await count('approvals'), await count('sandboxes')]).toEqual([1, 0]);
    session.child.kill('SIGINT');
    expect(await session.status).toBe(130);
    await until(async () => (await count('approvals')) === 0, 'it to be withdrawn');
  });
});

test('with no server running, the example works, and a deployment stays up and keeps its address', async () => {
  const { home, dataDir, runDir, storeDir } = new TestServer();
  const env = { HOME: home, STOCKADE_DATA_DIR: dataDir, STOCKADE_IDLE_EXIT: '1s' };
  const alone = (...args) => run(STOCKADE, args, { env });
  mkdirSync(home, { mode: 0o700 });
  onTestFinished(async () => {
    await alone('stop', '--kill');
    await until(() => !existsSync(runDir), 'the jailer to leave');
    for (const path of [home, storeDir]) rmSync(path, { recursive: true, force: true });
  }, 60_000);
  const flags = ['--port', '3000', '--public', '--idle', '100ms'];
  const url = (await alone('deploy', `${EXAMPLE}/app`, ...flags, '--', 'node', 'server.mjs')).stdout.trim();
  const call = async () => (await run('curl', ['-sS', url])).stdout;
  const { pid } = runningServer(dataDir);
  // The time after which a server with nothing to do leaves.
  await sleep(2000);
  expect([await call(), runningServer(dataDir).pid]).toEqual(['Hello from a sandbox\n', pid]);
  await alone('stop');
  const example = await run(`${EXAMPLE}/run.sh`, [], { env });
  expect(example.stdout, example.stderr).toBe('Hello from a sandbox\nAhoy from a sandbox\nHello from a sandbox\n');
  expect(await call()).toBe('Hello from a sandbox\n');
});
