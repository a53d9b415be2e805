import { e2b as computeProvider } from '@computesdk/e2b';
import { Sandbox as Interpreter } from '@e2b/code-interpreter';
import { Runner, setTracingDisabled } from '@openai/agents';
import { Manifest, SandboxAgent, shell } from '@openai/agents/sandbox';
import { assistantMessage, functionCall, ScriptedModel } from '@openai/agents/testing';
import { E2BSandboxClient } from '@openai/agents-extensions/sandbox/e2b';
import { Sandbox, Secret, Template, Volume } from 'e2b';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { TestServer, until } from '../../support/server.ts';

let server;
beforeAll(async () => {
  server = await TestServer.start();
  for (const [name, value] of Object.entries(server.env)) if (name.startsWith('E2B_')) vi.stubEnv(name, value);
  setTracingDisabled(true);
});
afterAll(() => server?.destroy());

const stateOf = async (id) => (await server.api('GET', `/sandboxes/${id}`)).body.state ?? 'gone';

describe('the newest SDKs', () => {
  test('commands, input, terminals, files and watches', async () => {
    const sandbox = await Sandbox.create({ envs: { WHO: 'me' }, metadata: { pass: 'newest' } });
    expect((await sandbox.commands.run('echo $WHO')).stdout).toBe('me\n');
    await expect(sandbox.commands.run('exit 3')).rejects.toMatchObject({ exitCode: 3 });
    const cat = await sandbox.commands.run('cat', { background: true, stdin: true });
    await sandbox.commands.sendStdin(cat.pid, 'fed');
    await sandbox.commands.closeStdin(cat.pid);
    expect((await cat.wait()).stdout).toBe('fed');

    let screen = '';
    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (screen += Buffer.from(data)) });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('echo $((6 * 7)); exit\n'));
    await terminal.wait();
    expect(screen).toContain('42');

    const seen = [];
    await sandbox.files.makeDir('box');
    const watch = await sandbox.files.watchDir('box', ({ name }) => seen.push(name));
    await sandbox.files.write([{ path: 'box/a', data: 'one' }]);
    await sandbox.files.write('box/b', new Blob(['two']).stream(), { gzip: true });
    await until(() => seen.includes('b'), 'the watch');
    await watch.stop();
    await sandbox.files.rename('box/a', 'box/c');
    expect((await sandbox.files.list('box')).map(({ name }) => name)).toEqual(['b', 'c']);
    expect(await sandbox.files.read('box/b')).toBe('two');
    expect(await (await fetch(await sandbox.downloadUrl('box/c'))).text()).toBe('one');

    await sandbox.setTimeout(60_000);
    await sandbox.updateNetwork({ allowOut: ['example.test'] });
    expect(await sandbox.getMetrics()).not.toEqual([]);
    const listed = await Sandbox.list({ query: { metadata: { pass: 'newest' } } }).nextItems();
    expect(listed.map(({ sandboxId }) => sandboxId)).toEqual([sandbox.sandboxId]);
    expect(await sandbox.kill()).toBe(true);
    expect(await sandbox.isRunning()).toBe(false);
  });

  test('pauses, snapshots and forks', async () => {
    const sandbox = await Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } });
    await sandbox.files.write('kept', 'yes');
    await sandbox.pause();
    expect((await sandbox.getInfo()).state).toBe('paused');
    await Sandbox.connect(sandbox.sandboxId);
    const { snapshotId } = await sandbox.createSnapshot();
    for (const copy of [await Sandbox.create(snapshotId), ...(await sandbox.fork())]) {
      expect(await copy.files.read('kept')).toBe('yes');
      await copy.kill();
    }
    expect(await Sandbox.deleteSnapshot(snapshotId)).toBe(true);
    await sandbox.kill();
  });

  test('streamed input, symbolic links, and copies of files only', async () => {
    const sandbox = await Sandbox.create();
    const reader = await sandbox.commands.run('head -n 1 > first; wc -c', { background: true, stdin: true });
    const input = sandbox.commands.streamInput(reader.pid);
    await input.send('early\n');
    await until(async () => (await sandbox.commands.run('cat first || :')).stdout === 'early\n', 'the first line');
    // More in all than a sandbox may have waiting.
    for (let count = 0; count < 16; count++) await input.send(Buffer.alloc(2_000_000));
    await input.close();
    await sandbox.commands.closeStdin(reader.pid);
    expect((await reader.wait()).stdout).toBe('32000000\n');
    const late = sandbox.commands.streamInput(reader.pid);
    await late.send('x');
    await expect(late.close()).rejects.toThrow(/not found/i);

    await sandbox.commands.run('ln -s first link');
    expect(await sandbox.files.getInfo('link')).toMatchObject({ type: 'symlink' });
    const { snapshotId } = await sandbox.createSnapshot({ mode: 'filesystem' });
    expect(await Sandbox.deleteSnapshot(snapshotId)).toBe(true);
    expect(await sandbox.pause({ mode: 'filesystem' })).toBe(true);
    await sandbox.kill();
  });

  test('what is not supported is refused', async () => {
    await expect(Sandbox.create({ idempotencyKey: 'once' })).rejects.toThrow('does not support idempotencyKey');
    await expect(Sandbox.create('base', { mcp: {} })).rejects.toThrow('mcp');
    await expect(
      Sandbox.create({ network: { egressProxy: { address: 'proxy.test:1080', tls: true } } }),
    ).rejects.toThrow('tls');
    const body = { templateID: 'base', network: { dnsServers: [] } };
    expect(await server.api('POST', '/v2/sandboxes', { body })).toMatchObject({ status: 400 });
  });

  test('templates, volumes and secrets', async () => {
    await Template.build(Template().fromTemplate('base').runCmd('echo built > ~/mark'), 'newest');
    const volume = await Volume.create('newest');
    await volume.writeFile('/shared', 'mounted\n');
    const sandbox = await Sandbox.create('newest', { volumeMounts: { '/mnt/data': volume } });
    expect((await sandbox.commands.run('cat ~/mark /mnt/data/shared')).stdout).toBe('built\nmounted\n');
    await sandbox.kill();
    await Secret.create('newest', 'a-value-for-the-test');
    expect(await Secret.exists('newest')).toBe(true);
  });

  test('the code interpreter', async () => {
    const sandbox = await Interpreter.create('base');
    const context = await sandbox.createCodeContext({ language: 'javascript' });
    await sandbox.runCode('let n = 6', { context });
    expect((await sandbox.runCode('n * 7', { context })).text).toBe('42');
    expect((await sandbox.runCode('missing', { context })).error.name).toBe('ReferenceError');
    await sandbox.kill();
  });
});

describe("OpenAI's Agents SDK", () => {
  const manifest = () => new Manifest({ entries: { 'task.txt': { type: 'file', content: 'six times seven\n' } } });

  /** Gives what the model was shown of the command. */
  async function runAgent(cmd, sandbox) {
    const model = new ScriptedModel([
      [functionCall('exec_command', { cmd }, { callId: '1' })],
      [assistantMessage('ok')],
    ]);
    const agent = new SandboxAgent({ name: 'worker', model, defaultManifest: manifest(), capabilities: [shell()] });
    const { newItems } = await new Runner({ tracingDisabled: true }).run(agent, 'Work.', { sandbox });
    return JSON.stringify(newItems.find(({ type }) => type === 'tool_call_output_item').output);
  }

  test('an agent works on its manifest, and its sandbox ends with the run', async () => {
    const client = new E2BSandboxClient({ metadata: { pass: 'agent' } });
    expect(await runAgent('tr a-z A-Z < task.txt', { client })).toContain('SIX TIMES SEVEN');
    expect(await Sandbox.list({ query: { metadata: { pass: 'agent' } } }).nextItems()).toEqual([]);
  });

  test('a session is paused on exit, and resumed from its saved state', async () => {
    const client = new E2BSandboxClient({ pauseOnExit: true });
    const first = await client.create(manifest());
    await runAgent('echo remembered > note', { session: first });
    await first.close();
    expect(await stateOf(first.state.sandboxId)).toBe('paused');
    const saved = JSON.parse(JSON.stringify(await client.serializeSessionState(first.state)));
    const session = await client.resume(await client.deserializeSessionState(saved));
    expect(session.state.sandboxId).toBe(first.state.sandboxId);
    expect(await runAgent('cat note', { session })).toContain('remembered');
    await Sandbox.kill(session.state.sandboxId);
  });

  test.each(['snapshot', 'tar'])('a workspace goes back to a %s', async (workspacePersistence) => {
    const session = await new E2BSandboxClient({ workspacePersistence }).create(manifest());
    const { sandboxId } = session.state;
    await session.execCommand({ cmd: 'echo before > note' });
    const saved = await session.persistWorkspace();
    await session.execCommand({ cmd: 'echo after > note' });
    await session.hydrateWorkspace(saved);
    expect(await session.execCommand({ cmd: 'cat note' })).toContain('before');
    expect(await stateOf(sandboxId)).toBe(workspacePersistence === 'snapshot' ? 'gone' : 'running');
    // The client types into a shell that stays open, and so always waits the whole time.
    const typed = () => session.execCommand({ cmd: 'tty', tty: true, yieldTimeMs: 500 });
    await until(async () => (await typed()).includes('/dev/pts/'), 'a terminal');
    await session.close();
  });
});

test('ComputeSDK runs commands, keeps files, and starts from a snapshot', async () => {
  const compute = computeProvider({});
  const sandbox = await compute.sandbox.create({ envs: { WHO: 'me' } });
  expect(await sandbox.runCommand('echo $WHO; exit 2')).toMatchObject({ stdout: 'me\n', exitCode: 2 });
  await sandbox.filesystem.mkdir('/tmp/box');
  await sandbox.filesystem.writeFile('/tmp/box/a', 'one');
  expect(await sandbox.filesystem.readdir('/tmp/box')).toMatchObject([{ name: 'a' }]);
  expect(await sandbox.getUrl({ port: 3000 })).toContain(`3000-${sandbox.sandboxId}.`);
  expect((await compute.sandbox.list()).map(({ sandboxId }) => sandboxId)).toContain(sandbox.sandboxId);
  const snapshot = await compute.snapshot.create(sandbox.sandboxId);
  const copy = await compute.sandbox.create({ snapshotId: snapshot.id });
  expect(await (await compute.sandbox.getById(copy.sandboxId)).filesystem.readFile('/tmp/box/a')).toBe('one');
  await Promise.all([sandbox.destroy(), copy.destroy()]);
  expect(await stateOf(sandbox.sandboxId)).toBe('gone');
});
