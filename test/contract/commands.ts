import { createHash } from 'node:crypto';
import { AuthenticationError, InvalidArgumentError, NotFoundError, TimeoutError } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { jsonFrame } from '../../src/core/frames.ts';
import { output, rpc } from '../support/fixtures.ts';
import { attempt, until } from '../support/server.ts';

export function commandContract({ server, sized }) {
  let sandbox;
  beforeAll(async () => {
    sandbox = await server.create({ timeoutMs: 3_600_000, envs: { SHARED: 'sandbox', OVERRIDDEN: 'sandbox' } });
  });
  afterAll(() => sandbox.kill());
  const count = async (pattern) => Number((await attempt(sandbox, `pgrep -cxf '${pattern}'`)).stdout);

  /** The messages of a stream, as they are on the wire. */
  async function wireEvents(request, headers) {
    const response = await fetch(`${server.url}/process.Process/Start`, {
      method: 'POST',
      headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'X-Access-Token': sandbox.envdAccessToken, ...headers },
      body: jsonFrame('message', request),
    });
    const body = Buffer.from(await response.arrayBuffer());
    const events = [];
    for (let at = 0; at < body.length; at += 5 + body.readUInt32BE(at + 1)) {
      events.push(JSON.parse(body.subarray(at + 5, at + 5 + body.readUInt32BE(at + 1))).event ?? {});
    }
    return events;
  }

  test('stdout, stderr and the exit code come back apart', async () => {
    expect(await attempt(sandbox, 'echo out; echo err >/dev/stderr; exit 3')).toEqual({
      stdout: 'out\n',
      stderr: 'err\n',
      exitCode: 3,
      error: 'exit status 3',
    });
    expect(await output(sandbox, "printf 'x\\n\\n\\ny'")).toBe('x\n\n\ny');
    expect(await sandbox.commands.run('true')).toMatchObject({ stdout: '', stderr: '', exitCode: 0 });
  });

  test('no chunk ends inside a character, and no byte is lost', async () => {
    const script = "printf 'caf\\303'; sleep 0.1; printf '\\251'; sleep 0.1; printf '\\342\\202'";
    const events = await wireEvents({ process: { cmd: 'bash', args: ['-c', script] } });
    const chunks = events.filter(({ data }) => data).map(({ data }) => Buffer.from(data.stdout, 'base64'));
    expect(chunks.at(-1)).toEqual(Buffer.of(0o342, 0o202));
    expect(chunks.slice(0, -1).join('')).toBe('café');
    let streamed = '';
    const result = await output(sandbox, "printf 'caf\\303'; sleep 0.1; printf '\\251'", {
      onStdout: (text) => void (streamed += text),
    });
    expect([streamed, result]).toEqual(['café', 'café']);
  });

  test('megabytes of output arrives whole and in order', async () => {
    const text = await output(sandbox, `seq ${sized(2_700_000, 400_000)} | tee numbers; printf END | tee -a numbers`);
    expect(text.length).toBeGreaterThan(sized(20e6, 2e6));
    expect(`${createHash('sha256').update(text).digest('hex')}  -\n`).toBe(await output(sandbox, 'sha256sum <numbers'));
  });

  test('output streams while the command runs, and a quiet stream gets keepalives', async () => {
    let seen = '';
    const command = await sandbox.commands.run('echo early; sleep 30', {
      background: true,
      onStdout: (text) => void (seen += text),
    });
    expect(await until(() => seen, 'output')).toBe('early\n');
    await command.kill();
    const events = await wireEvents({ process: { cmd: 'sleep', args: ['1.5'] } }, { 'Keepalive-Ping-Interval': '1' });
    expect(events).toContainEqual({ keepalive: {} });
  });

  test('a child that holds the output does not hold the command, and can still write', async () => {
    const command = '(until [ -e go ]; do sleep 0.05; done; seq 100000 && touch wrote) & echo ok';
    expect(await output(sandbox, command, { timeoutMs: 10_000 })).toBe('ok\n');
    await sandbox.files.write('go', '');
    await until(() => sandbox.files.exists('wrote'), 'the child to write');
  });

  test('a child that floods the output does not hold the command either', async () => {
    expect((await sandbox.commands.run('timeout 20 yes >&2 & echo ok', { timeoutMs: 15_000 })).stdout).toBe('ok\n');
    await sandbox.commands.run('pkill -x yes');
  });

  test.each([
    ['a child', 'sleep 301 & wait'],
    ['a child in a new session', 'setsid sleep 301 & wait'],
    ['an orphan in a new session', '(setsid env -i sleep 301 &); sleep 300'],
    ["root's orphan", 'sudo setsid --fork sleep 301; sleep 300'],
  ])('killing a command ends %s, and nothing else', async (_, script) => {
    const bystander = await sandbox.commands.run('sleep 302', { background: true });
    const command = await sandbox.commands.run(script, { background: true });
    await until(async () => (await count('sleep 301')) === 1, 'the child');
    expect(await command.kill()).toBe(true);
    expect(await command.wait().catch((error) => error.result)).toMatchObject({
      exitCode: -1,
      error: 'signal: killed',
    });
    await until(async () => (await count('sleep 301')) === 0, 'the child to be gone');
    expect((await attempt(sandbox, `kill -0 ${command.pid}`)).exitCode).toBe(1);
    expect(await command.kill()).toBe(false);
    expect(await bystander.kill()).toBe(true);
  });

  test('a timeout ends the whole tree, and frees its port', async () => {
    await expect(sandbox.commands.run('python3 -m http.server 8123 & wait', { timeoutMs: 2000 })).rejects.toThrow(
      TimeoutError,
    );
    await until(async () => (await sandbox.commands.list()).length === 0, 'the list to empty');
    expect(await output(sandbox, 'ss -Hltn sport != :49983; echo ok')).toBe('ok\n');
  });

  test('a timeout holds after the client has gone', async () => {
    const command = await sandbox.commands.run('sleep 303', { background: true, timeoutMs: sized(4000, 6000) });
    await command.disconnect();
    await until(async () => (await count('sleep 303')) === 1, 'the command');
    await until(async () => (await count('sleep 303')) === 0, 'the timeout');
  });

  test('stdin is fed, also with more than a pipe holds, and closed', async () => {
    const command = await sandbox.commands.run('sleep 0.2; wc -c', { background: true, stdin: true });
    await sandbox.commands.sendStdin(command.pid, 'x'.repeat(5_000_000));
    await sandbox.commands.sendStdin(command.pid, 'é');
    await sandbox.commands.closeStdin(command.pid);
    expect((await command.wait()).stdout).toBe('5000002\n');
    expect(await output(sandbox, 'cat; echo done')).toBe('done\n');
    const deaf = await sandbox.commands.run('sleep 30', { background: true });
    await expect(sandbox.commands.sendStdin(deaf.pid, 'x')).rejects.toThrow('has no stdin');
    await deaf.kill();
  });

  test('a command runs on without its client, is listed, and can be joined by several', async () => {
    const script = 'read line; echo "got $line"; exit 4';
    const first = await sandbox.commands.run(script, { background: true, stdin: true, cwd: '/tmp', envs: { A: 'b' } });
    await first.disconnect();
    expect(await sandbox.commands.list()).toEqual([
      { pid: first.pid, cmd: '/bin/bash', args: ['-l', '-c', script], envs: { A: 'b' }, cwd: '/tmp' },
    ]);
    const joined = [await sandbox.commands.connect(first.pid), await sandbox.commands.connect(first.pid)];
    await sandbox.commands.sendStdin(first.pid, 'it\n');
    for (const handle of joined)
      expect(await handle.wait().catch((error) => error.result)).toMatchObject({ stdout: 'got it\n', exitCode: 4 });
    const late = await sandbox.commands.connect(first.pid);
    expect(await late.wait().catch((error) => error.exitCode)).toBe(4);
    await expect(sandbox.commands.connect(999_999)).rejects.toThrow(NotFoundError);
  });

  test('a command can be found by its tag, and asked to stop', async () => {
    const script = 'trap "exit 7" TERM; touch trapping; while :; do sleep 0.1; done';
    const events = wireEvents({ process: { cmd: 'bash', args: ['-c', script] }, tag: 'web' });
    await until(() => sandbox.files.exists('trapping'), 'the trap');
    expect(
      (await rpc(server, sandbox, 'process.Process/SendSignal', { process: { tag: 'web' }, signal: 'SIGNAL_SIGTERM' }))
        .status,
    ).toBe(200);
    expect((await events).at(-2).end).toMatchObject({ exitCode: 7, exited: true });
  });

  test('users, their groups and their homes', async () => {
    expect(await output(sandbox, 'id; pwd; echo $HOME $USER')).toBe(
      'uid=1000(user) gid=1000(user) groups=1000(user),27(sudo)\n/home/user\n/home/user user\n',
    );
    expect(await output(sandbox, 'id; pwd', { user: 'root' })).toBe('uid=0(root) gid=0(root) groups=0(root)\n/root\n');
    await sandbox.commands.run('sudo useradd -m guest');
    expect(await output(sandbox, 'whoami; pwd', { user: 'guest' })).toBe('guest\n/home/guest\n');
    await expect(sandbox.commands.run('true', { user: 'nobody2' })).rejects.toThrow(AuthenticationError);
  });

  test('the working directory and the variables', async () => {
    expect(await output(sandbox, 'pwd', { cwd: '/tmp' })).toBe('/tmp\n');
    await expect(sandbox.commands.run('pwd', { cwd: '/missing' })).rejects.toThrow(InvalidArgumentError);
    const envs = { OVERRIDDEN: 'a "b"\n$c', PATH: '/mine:/usr/bin' };
    expect(await output(sandbox, 'echo "$SHARED|$OVERRIDDEN|$PATH|$E2B_SANDBOX_ID"', { envs })).toBe(
      `sandbox|a "b"\n$c|/mine:/usr/bin|${sandbox.sandboxId}\n`,
    );
    await expect(sandbox.commands.run(`: ${'x'.repeat(200_000)}`)).rejects.toThrow('128KiB in one argument');
  });

  test('a command starts clean: three descriptors, no ignored signal, no raised priority', async () => {
    const look = 'ls -m /proc/$$/fd; env --list-signal-handling true 2>&1; nice; umask';
    expect(await output(sandbox, look)).toBe('0, 1, 2\n0\n0022\n');
  });

  test('many commands at once each get their own output', async () => {
    const numbers = Array.from({ length: sized(60, 12) }, (_, index) => `${index}\n`);
    expect(await Promise.all(numbers.map((line) => output(sandbox, `echo ${line}`)))).toEqual(numbers);
  });

  test('the image has its tools, and a compiler that works', async () => {
    const script = `set -e; . /etc/os-release; echo $VERSION_ID; jq -n 1; curl --version >/dev/null
      echo 'int main(){}' >a.cpp; make -s a; ./a`;
    expect(await output(sandbox, script)).toBe('13\n1\n');
  });

  // Emulated, each of the two takes half a minute to start.
  test.runIf(sized(true, false))('pip and npm can install', async () => {
    const script = `set -e
      mkdir -p w/m-1.dist-info n; cd w; echo 'print("from pip")' >m.py; touch m-1.dist-info/RECORD
      printf 'Metadata-Version: 2.1\\nName: m\\nVersion: 1\\n' >m-1.dist-info/METADATA; echo 'Wheel-Version: 1.0' >m-1.dist-info/WHEEL
      python -m zipfile -c ../m-1-py3-none-any.whl *; cd; pip install -q --no-index m-1-py3-none-any.whl; python -m m
      cd n; echo '{"name":"n","version":"1.0.0","bin":"n.js"}' >package.json; printf '#!/usr/bin/env node\\nconsole.log("from npm")' >n.js
      npm install -g --offline --silent; n`;
    expect(await output(sandbox, script)).toBe('from pip\nfrom npm\n');
  });

  test('sandbox.git works', async () => {
    const { git } = sandbox;
    await git.init('/home/user/repo', { initialBranch: 'main' });
    await git.configureUser('Test', 'test@example.test');
    await sandbox.files.write('repo/a b.txt', 'one');
    expect((await git.status('/home/user/repo')).untrackedCount).toBe(1);
    await git.add('/home/user/repo');
    await git.commit('/home/user/repo', "it's the first");
    await git.createBranch('/home/user/repo', 'next');
    await git.clone('/home/user/repo', { path: '/home/user/copy' });
    expect(await git.branches('/home/user/repo')).toEqual({ branches: ['main', 'next'], currentBranch: 'next' });
    expect(await sandbox.files.read('copy/a b.txt')).toBe('one');
  });
}
