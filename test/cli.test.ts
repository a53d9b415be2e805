import * as fs from 'node:fs';
import { Sandbox } from 'e2b';
import { describe, expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { run, STOCKADE, until } from './support/server.ts';
import { startSession, terminalSession } from './support/session.ts';

const server = useServer({
  config: 'pools: [{ size: 2 }]\npolicies: { brief: { limits: { lifetime: 2s } }, small: { limits: { disk: 32MiB } } }',
});
const env = () => ({ PATH: process.env.PATH, ...server.env });
const running = async () => JSON.parse((await server.cli(['ls', '--json'])).stdout);
const scratch = () => fs.mkdtempSync(`${server.home}/scratch-`);

const start = (program, args) => startSession(program, args, server.env);
const startOnTerminal = (line) => terminalSession(`exec '${STOCKADE}' ${line}`, server.env);

describe('run', () => {
  test('passes stdin, output and the exit code, and then destroys the sandbox', async () => {
    expect(await server.cli(['run', '--', 'sh', '-c', 'tr a-z A-Z; echo err >&2; exit 3'], { input: 'in' })).toEqual({
      status: 3,
      stdout: 'IN',
      stderr: 'err\n',
    });
    expect(await running()).toEqual([]);
  });

  test('passes arguments and variables as they are, and no others', async () => {
    const args = [
      'run',
      '-e',
      'A=b=c d',
      '--env',
      'FROM_HERE',
      'sh',
      '-c',
      'printf "[%s]" "$A" "$FROM_HERE" "$OTHER" "$@"',
      'sh',
      '$(x)',
      '',
      '--help',
    ];
    expect((await server.cli(args, { env: { FROM_HERE: 'here', OTHER: 'no' } })).stdout).toBe(
      '[b=c d][here][][$(x)][][--help]',
    );
  });

  test.each([
    [['nope'], 127, 'nope: command not found'],
    [['/etc/hosts'], 126, 'permission denied'],
    [['sh', '-c', 'kill -SEGV $$'], 139, ''],
    [['--timeout', '0.5', 'sleep', '30'], 124, 'reached its timeout of 500ms'],
    [['--memory', '64MiB', 'python3', '-c', 'b"x" * 300_000_000'], 137, 'memory limit of 64MiB'],
    [['--policy', 'brief', 'sleep', '30'], 125, 'the limit on its lifetime'],
    [['--policy', 'brief', '--timeout', '1h', 'true'], 125, 'limits lifetime to 2s'],
    [['--policy', 'strict', '-u', 'root', 'true'], 125, 'allows only the user'],
    [['--cpus', '64', 'true'], 125, 'limits: { cpus: 64 }'],
    [['--memory', '512', 'true'], 125, 'a size with its unit'],
    [['--copy', '/missing', 'true'], 125, 'Cannot copy /missing'],
    [['--take', 'missing', 'true'], 125, 'missing: no such file'],
    [[], 125, 'no command to run'],
  ])('%j exits with %i and says why', async (args, status, message) => {
    expect(await server.cli(['run', ...args])).toEqual({
      status,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
    expect(await running()).toEqual([]);
  });

  test('takes lower limits', async () => {
    const command = start(STOCKADE, ['run', '--cpus', '0.5', '--memory', '256m', 'sh', '-c', 'echo up; cat']);
    await command.shows('up');
    expect((await running())[0].limits).toMatchObject({ cpus: 0.5, memoryBytes: 256 * 2 ** 20 });
    command.child.stdin.end();
    expect(await command.status).toBe(0);
  });

  test.each([
    ['obeys it', 'echo up; sleep 60', 130, 'up\n'],
    ['tidies up', 'trap "echo tidy; exit 5" INT; echo up; sleep 60', 5, 'up\ntidy\n'],
    ['ignores it', 'trap "" INT; echo up; sleep 60', 130, 'up\n'],
  ])('Ctrl-C ends a command that %s', async (_, script, status, text) => {
    const command = start(STOCKADE, [
      'run',
      'bash',
      '-c',
      script.replace('echo up; sleep 60', 'sh -c "echo up; exec sleep 60"'),
    ]);
    await command.shows('up');
    command.child.kill('SIGINT');
    expect([await command.status, command.text(), await running()]).toEqual([status, text, []]);
  });

  test('the sandbox goes even if the CLI is killed, or its reader leaves', async () => {
    const command = start(STOCKADE, ['run', 'sh', '-c', 'echo up; sleep 60']);
    await command.shows('up');
    command.child.kill('SIGKILL');
    expect(await run('bash', ['-c', `set -o pipefail; '${STOCKADE}' run yes | head -1`], { env: env() })).toEqual({
      status: 141,
      stdout: 'y\n',
      stderr: '',
    });
    await until(async () => (await running()).length === 0, 'the sandboxes to go');
  });

  test('-it gives a shell on a terminal of the right size, where Ctrl-C stops only the job', async () => {
    const session = startOnTerminal('run -it');
    await session.shows('user@sandbox');
    session.child.stdin.write("sh -c 'stty size; exec sleep 60'\n");
    await session.shows('33 111');
    session.child.stdin.write('\x03');
    await session.shows('^C');
    session.child.stdin.write('exit 9\n');
    expect(await session.status).toBe(9);
  });

  test('says when its sandbox is frozen, and loses no input', async () => {
    const command = start(STOCKADE, ['run', 'sh', '-c', 'echo up; cat']);
    await command.shows('up');
    const [{ id }] = await running();
    await server.cli(['freeze', id]);
    command.child.stdin.end('kept');
    await until(
      async () => (await auditOf(server, 'type=refusal')).some(({ details }) => /SendInput/.test(details.route)),
      'the input',
    );
    await server.cli(['thaw', id]);
    expect([await command.status, command.text()]).toEqual([0, 'up\nkept']);
    expect(command.errors()).toContain(`stockade thaw ${id}`);
  });

  test('Ctrl-C leaves the terminal of a frozen sandbox', async () => {
    const session = startOnTerminal('run -it');
    await session.shows('user@sandbox');
    await server.cli(['freeze', (await running())[0].id]);
    session.type('\x03');
    expect(await session.status).toBe(130);
    await until(async () => (await running()).length === 0, 'the sandbox to go');
  });

  test("a guest can colour the user's terminal, but not write to its clipboard", async () => {
    const session = startOnTerminal(String.raw`run printf '\033[31mred\033]52;c;c3RvbGVu\007.'`);
    expect([await session.status, session.text()]).toEqual([0, '\x1b[31mred.']);
  });
});

describe('copying', () => {
  const snapshot = async (dir) =>
    (
      await run(
        'sh',
        [
          '-c',
          'find . -printf "%P %y %m %l %Ts\\n" | grep -av "^[^ ]* l " | sort; find . -type l -printf "%P %l\\n" | sort; find . -type f -exec sha1sum {} + | sort',
        ],
        { cwd: dir, encoding: 'latin1' },
      )
    ).stdout;

  test('a tree goes in and comes out the same, with its links as links', async () => {
    const cwd = scratch();
    const make = String.raw`mkdir -p tree/sub tree/empty outside; echo secret >outside/file; cd tree; head -c 3M /dev/urandom >'sub/a b'
      printf x >"$(printf 'odd\377\nname')"; printf '#!/bin/sh' >run; chmod 751 run; ln -s ../outside dir-link; ln -s gone dangling; chmod 555 sub`;
    await run('sh', ['-ec', make], { cwd });
    const look = 'readlink tree/dir-link tree/dangling; cat tree/dir-link/file; stat -c %U tree/sub/*';
    const result = await server.cli(['run', '--copy', 'tree', '--take', 'tree:back', 'sh', '-c', look], { cwd });
    expect(result).toMatchObject({ status: 0, stdout: '../outside\ngone\nuser\n' });
    expect(await snapshot(`${cwd}/back`)).toBe(await snapshot(`${cwd}/tree`));
  });

  test('results are taken after a failure or a timeout too', async () => {
    const cwd = scratch();
    fs.writeFileSync(`${cwd}/in`, 'a');
    const { status } = await server.cli(
      [
        'run',
        '--copy',
        '.',
        '-w',
        '/tmp/job',
        '--timeout',
        '1s',
        '--take',
        'out',
        'sh',
        '-c',
        'cat in in >out; sleep 30',
      ],
      { cwd },
    );
    expect([status, fs.readFileSync(`${cwd}/out`, 'utf8')]).toEqual([124, 'aa']);
  });

  test('links that a guest left never lead a later copy outside, and setuid is dropped', async () => {
    const [cwd, victim] = [scratch(), scratch()];
    const take = (script, ...more) => server.cli(['run', '--take', 'out', ...more, 'sh', '-ec', script], { cwd });
    await take(
      `mkdir out; ln -s ${victim} out/dir; ln -s ${victim}/file out/file; ln -s ${victim} top`,
      '--take',
      'top',
    );
    await take(
      'mkdir -p out/dir top; touch out/dir/planted out/file top/planted; chmod 6777 out/file',
      '--take',
      'top',
    );
    expect([fs.readdirSync(victim), fs.readdirSync(`${cwd}/out/dir`), fs.lstatSync(`${cwd}/out/file`).mode]).toEqual([
      [],
      ['planted'],
      0o100755,
    ]);
  });

  test('a link that came out of one sandbox shows the next nothing of the host', async () => {
    const [cwd, victim] = [scratch(), scratch()];
    fs.writeFileSync(`${victim}/secret`, 'secret');
    fs.writeFileSync(`${cwd}/notes`, 'mine');
    const plant = `mkdir out; ln -s ${victim}/secret notes; ln -s ${victim}/secret out/inner`;
    await server.cli(['run', '--take', 'notes', '--take', 'out', 'sh', '-c', plant], { cwd });
    const next = await server.cli(['run', '--copy', 'notes', '--copy', 'out/inner', 'cat', 'notes', 'inner'], { cwd });
    expect([next.stdout, next.stderr]).toEqual(['mine', expect.stringContaining('out/inner is a link')]);
  });

  test('a link from one take does not lead the next outside', async () => {
    const [cwd, victim] = [scratch(), scratch()];
    const script = `mkdir out; ln -s ${victim} out/logs; touch log`;
    const { stderr } = await server.cli(['run', '--take', 'out', '--take', 'log:out/logs/', 'sh', '-c', script], {
      cwd,
    });
    expect([stderr, fs.readdirSync(victim)]).toEqual([expect.stringContaining('through a link'), []]);
  });

  test("a sparse file cannot fill the user's disk", async () => {
    const cwd = scratch();
    const { stderr } = await server.cli(
      ['run', '--policy', 'small', '--take', 'huge', 'truncate', '-s', '300M', 'huge'],
      { cwd },
    );
    expect([stderr, fs.readdirSync(cwd)]).toEqual([expect.stringContaining('larger than 64MiB'), []]);
  });

  test('cp names its target as cp does', async () => {
    const sandbox = await sandboxOn(server);
    const cwd = scratch();
    const cp = (...args) =>
      server.cli(['cp', ...args.map((arg) => arg.replace(/^:/, `${sandbox.sandboxId}:`))], { cwd });
    fs.writeFileSync(`${cwd}/a`, 'x');
    for (const target of [':', ':/tmp', ':new/b', ':made/']) expect((await cp('a', target)).status).toBe(0);
    expect(await output(sandbox, 'cat a /tmp/a new/b made/a')).toBe('xxxx');
    for (const [source, target] of [
      [':new', '.'],
      [':new/b', 'c'],
      [':made/.', 'into/'],
    ])
      await cp(source, target);
    expect(fs.readdirSync(cwd, { recursive: true }).sort()).toEqual(['a', 'c', 'into', 'into/a', 'new', 'new/b']);
    expect((await cp('a', 'b')).stderr).toContain('Exactly one');
  });
});

describe('a running sandbox', () => {
  test('exec ends with its command, though stdin is held open', async () => {
    const { sandboxId } = await sandboxOn(server);
    const command = start(STOCKADE, ['exec', sandboxId, '--', 'echo', 'hi']);
    expect([await command.status, command.text()]).toEqual([0, 'hi\n']);
    for (const args of [
      ['-u', 'root', sandboxId, 'id', '-un'],
      [sandboxId, '-u', 'root', '--', 'id', '-un'],
    ]) {
      expect((await server.cli(['exec', ...args])).stdout).toBe('root\n');
    }
  });

  test('shell opens a terminal, and also reads a script from a pipe', async () => {
    const sandbox = await sandboxOn(server);
    const session = startOnTerminal(`shell ${sandbox.sandboxId}`);
    await session.shows('user@sandbox');
    session.child.stdin.write('tty >where; exit\n');
    expect([await session.status, await sandbox.files.read('where')]).toEqual([0, '/dev/pts/0\n']);
    expect((await server.cli(['shell', sandbox.sandboxId], { input: 'echo $((6 * 7))\n' })).stdout).toContain('42\r\n');
    // The shell is still in its profile when the input ends.
    await sandbox.files.write('.bash_profile', 'sleep 0.5');
    expect((await server.cli(['shell', sandbox.sandboxId], { input: 'echo late\n' })).status).toBe(0);
  });

  test('ls, logs and audit show text from callers as text', async () => {
    const hostile = 'a\x1b]0;title\x07\u009b31m\nforged';
    const sandbox = await sandboxOn(server, { metadata: { note: hostile } });
    await sandbox.commands.run(`: '${hostile}'`);
    for (const args of [['ls'], ['ls', '--json'], ['logs', sandbox.sandboxId], ['audit', '-n', '3']]) {
      const { stdout } = await server.cli(args);
      expect(stdout).toContain('a\\u001b]0;title');
      expect(stdout).not.toMatch(/[^\P{Cc}\n]|^forged/mu);
    }
  });

  test('freeze stops it, ls shows that, and only an admin can thaw it', async () => {
    const { sandboxId } = await sandboxOn(server);
    const runner = { env: { STOCKADE_API_KEY: (await server.cli(['keys', 'create'])).stdout.trim() } };
    expect((await server.cli(['freeze', sandboxId], runner)).status).toBe(0);
    expect((await server.cli(['thaw', sandboxId], runner)).status).toBe(125);
    expect((await server.cli(['ls'])).stdout).toContain(`${sandboxId}  frozen`);
    expect((await server.cli(['exec', sandboxId, 'true'])).stderr).toContain('was frozen because');
    expect((await server.cli(['thaw', sandboxId])).status).toBe(0);
    expect(await running()).toMatchObject([{ state: 'running' }]);
    expect((await server.cli(['exec', sandboxId, 'true'])).status).toBe(0);
  });

  test('kill ends it, logs -f follows it to there, and an unknown id is an error', async () => {
    const { sandboxId } = await server.create();
    const logs = start(STOCKADE, ['logs', '-f', sandboxId]);
    await logs.shows('Creating a sandbox');
    expect(await server.cli(['kill', sandboxId])).toMatchObject({ status: 0, stdout: `${sandboxId}\n` });
    expect([await logs.status, logs.text()]).toEqual([0, expect.stringContaining('ended because it was killed')]);
    for (const args of [
      ['kill', sandboxId],
      ['exec', sandboxId, 'true'],
      ['logs', 'nope'],
    ]) {
      expect(await server.cli(args)).toMatchObject({ status: 125, stderr: expect.stringContaining('not found') });
    }
  });
});

describe('the server', () => {
  test('env prints one runner key that the SDK can use, to a user who pasted nothing', async () => {
    const printed = async () =>
      (await run('sh', ['-c', `eval "$('${STOCKADE}' env)"; env | grep ^E2B_ | sort`], { env: { HOME: server.home } }))
        .stdout;
    const text = await printed();
    const variables = Object.fromEntries(
      text
        .trim()
        .split('\n')
        .map((line) => line.split('=')),
    );
    expect(variables).toMatchObject({
      E2B_API_URL: server.url,
      E2B_SANDBOX_URL: server.url,
      E2B_VOLUME_API_URL: server.url,
      E2B_DOMAIN: server.sdk.domain,
    });
    expect((await server.api('GET', '/stockade/v1/server', { key: variables.E2B_API_KEY })).body.key.role).toBe(
      'runner',
    );
    expect(await Sandbox.list({ ...server.sdk, apiKey: variables.E2B_API_KEY }).nextItems()).toEqual([]);
    expect(await printed()).toBe(text);
  });

  test('keys are made, listed and revoked', async () => {
    const key = (await server.cli(['keys', 'create', '--name', 'ci', '--expires', '30d'])).stdout.trim();
    const { id } = JSON.parse((await server.cli(['keys', '--json'])).stdout).find(({ name }) => name === 'ci');
    expect((await server.cli(['keys'])).stdout).toMatch(
      new RegExp(`${id} +default +runner +default,strict +valid until`),
    );
    expect((await server.cli(['run', 'true'], { env: { STOCKADE_API_KEY: key } })).status).toBe(0);
    await server.cli(['keys', 'revoke', id]);
    expect(await server.cli(['ls'], { env: { STOCKADE_API_KEY: key } })).toMatchObject({
      status: 125,
      stderr: expect.stringContaining('revoked'),
    });
  });

  test('doctor and setup find a ready host ready', async () => {
    const doctor = await server.cli(['doctor', '--json']);
    expect([doctor.status, JSON.parse(doctor.stdout).filter(({ ok }) => !ok)]).toEqual([0, []]);
    expect(await server.cli(['setup', 'base'])).toEqual({
      status: 0,
      stdout: '',
      stderr: 'stockade: this host is ready\n',
    });
    expect((await server.cli(['setup', 'xen'])).stderr).toContain('no template or tier "xen"');
  });

  test('an address with no server is a clear error, and starts none', async () => {
    const { status, stderr } = await server.cli(['ls'], { env: { STOCKADE_API_URL: 'http://127.0.0.1:1' } });
    expect([status, stderr]).toEqual([125, expect.stringContaining('Cannot reach the server at http://127.0.0.1:1')]);
  });
});
