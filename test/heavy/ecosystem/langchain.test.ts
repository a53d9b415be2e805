import { MemorySaver } from '@langchain/langgraph';
import { createDeepAgent } from 'deepagents';
import { AIMessage, createAgent, fakeModel } from 'langchain';
import { StockadeSandbox } from 'stockade/deepagents';
import { sandboxTools } from 'stockade/langchain';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { run, TestServer, until } from '../../support/server.ts';

const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==';

let server;
beforeAll(async () => {
  server = await TestServer.start();
});
afterAll(() => server?.destroy());

const isGone = async (id) => (await server.api('GET', `/sandboxes/${id}`)).status === 404;
const inThread = (thread_id) => ({ configurable: { thread_id } });

function closed(thing) {
  onTestFinished(() => thing.close());
  return thing;
}

/** Has a model make these calls in turn, and gives the messages that answer them. */
async function converse(newAgent, calls, config) {
  const model = fakeModel();
  for (const [name, args] of calls) model.respondWithTools([{ name, args }]);
  model.respond(new AIMessage('Done.'));
  const { messages } = await newAgent(model).invoke({ messages: 'Work.' }, { recursionLimit: 100, ...config });
  return messages.filter(({ type }) => type === 'tool');
}

/** Aborts a run in the middle of a command, and waits until that is gone. */
async function abortDuring(start, shell) {
  const stop = new AbortController();
  const running = start('echo $$ > pid; exec sleep 600', stop.signal);
  await until(async () => (await shell('test -s pid')) === 0, 'the command to start');
  stop.abort();
  await expect(running).rejects.toThrow(/abort/i);
  await until(async () => (await shell('kill -0 $(cat pid)')) !== 0, 'the command to be killed');
}

describe('stockade/langchain', () => {
  const toolsWith = (options) => closed(sandboxTools({ url: server.url, key: server.key, ...options }));
  const ask = (tools, calls, config) =>
    converse(
      (model) => createAgent({ model, tools, checkpointer: config?.configurable && new MemorySaver() }),
      calls,
      config,
    );
  const shell = async (tools, command, config) => (await ask(tools, [['run_command', { command }]], config))[0];
  const js = (code) => ['run_code', { code, language: 'javascript' }];

  test('each thread keeps a state of its own, until it is closed', async () => {
    const tools = toolsWith();
    const [first] = await ask(tools, [js('let n = 6')], inThread('a'));
    const [same] = await ask(tools, [js('n * 7')], inThread('a'));
    const [other] = await ask(tools, [js('n * 7')], inThread('b'));
    expect(same).toMatchObject({ content: '42', status: 'success' });
    expect(other).toMatchObject({ content: expect.stringContaining('n is not defined'), status: 'error' });
    await tools.close('a');
    expect(await isGone(first.artifact.sandboxId)).toBe(true);
    expect(await isGone(other.artifact.sandboxId)).toBe(false);
  });

  test('the model reads of denials and of cut output, and cannot choose its policy', async () => {
    const [denied, long, widened] = await ask(toolsWith({ allow: [] }), [
      ['run_command', { command: 'curl -s http://example.test/' }],
      ['run_command', { command: 'seq 100000' }],
      ['run_command', { command: 'echo ran', policy: 'open' }],
    ]);
    expect(denied.status).toBe('error');
    expect(denied.content).toMatch(/add "example\.test(:80)?" to the option "allow"/);
    expect(long.content).toMatch(/^1\n.*of the output's 588895 bytes are cut here.*\n100000\n/s);
    expect(widened.content).toContain('did not match expected schema');
  });

  test("the developer's settings reach the sandbox, and a wrong one is refused", async () => {
    const { content } = await shell(toolsWith({ policy: 'strict', memory: '256MiB', env: { A: 'b &c' } }), 'echo "$A"');
    expect(content).toMatch(/256MiB of memory, policy "strict".*\nb &c\n/);
    await expect(toolsWith({ polcy: 'strict' })[1].invoke({ command: ':' })).rejects.toThrow('polcy');
    expect(() => toolsWith({ tools: ['run'] })).toThrow('Choose from run_code');
    expect(() => toolsWith({ idleMs: Infinity })).toThrow('at most a week');
  });

  test.each([false, true])('images are artifacts, and with showImages %s', async (showImages) => {
    const [, { content, artifact }] = await ask(toolsWith({ showImages }), [
      ['write_file', { path: 'a.png', content: PIXEL, encoding: 'base64' }],
      ['read_file', { path: 'a.png' }],
    ]);
    const image = { type: 'image', mimeType: 'image/png', data: PIXEL };
    expect(artifact.images).toEqual([image]);
    expect(content).toEqual(showImages ? [expect.anything(), image] : expect.stringContaining('cannot see'));
  });

  test('aborting a run kills its command', async () => {
    const tools = toolsWith();
    await abortDuring(
      (command, signal) => shell(tools, command, { signal }),
      async (command) => (await shell(tools, command)).artifact.exitCode,
    );
  });

  test('a sandbox outlasts a long call, ends when idle, and is replaced with the loss stated', async () => {
    const tools = toolsWith({ idleMs: 50 });
    const { artifact } = await shell(tools, 'sleep 0.3');
    expect(artifact.exitCode).toBe(0);
    await until(() => isGone(artifact.sandboxId), 'the idle sandbox to end');
    expect((await shell(tools, ':')).content).toContain('Its files, variables and processes are gone');
  });

  test('with no settings it finds the local server, and its sandbox ends with the process', async () => {
    const program = `import { sandboxTools } from 'stockade/langchain';
      const { artifact } = await sandboxTools()[1].invoke({ type: 'tool_call', id: '1', args: { command: ':' } });
      console.log(artifact.sandboxId);`;
    const options = { cwd: import.meta.dirname, env: { HOME: server.home, STOCKADE_DATA_DIR: server.dataDir } };
    const ran = await run('node', ['--input-type=module', '-e', program], options);
    expect(ran).toMatchObject({ status: 0, stdout: expect.stringMatching(/^\w{12,}\n$/) });
    await until(() => isGone(ran.stdout.trim()), 'the sandbox to end');
  });
});

describe('stockade/deepagents', () => {
  const backendWith = (options) => closed(new StockadeSandbox({ url: server.url, key: server.key, ...options }));
  const ask = (backend, calls, config) => converse((model) => createDeepAgent({ model, backend }), calls, config);

  test('an agent writes, edits, runs, lists, searches and reads', async () => {
    const file_path = "/home/user/it's new/a.sh";
    const answers = await ask(backendWith(), [
      ['write_file', { file_path, content: 'echo $((6 * 6))\n' }],
      ['edit_file', { file_path, old_string: '* 6', new_string: '* 7' }],
      ['execute', { command: `sh "${file_path}"` }],
      ['ls', { path: "/home/user/it's new" }],
      ['glob', { pattern: '**/*.sh', path: '/home/user' }],
      ['grep', { pattern: '* 7', path: '/home/user' }],
      ['read_file', { file_path }],
      ['execute', { command: 'curl -s http://example.test/' }],
    ]);
    const [, , ran, listed, globbed, grepped, read, denied] = answers.map(({ text }) => text);
    expect(ran).toBe('42\n[Command succeeded with exit code 0]');
    for (const found of [listed, globbed, grepped]) expect(found).toContain('a.sh');
    expect(read).toContain('echo $((6 * 7))');
    expect(denied).toContain('to the option "allow"');
  });

  test('a command gives its output and status, cut if long, and files are read whole', async () => {
    const backend = backendWith();
    expect(await backend.execute('echo no >&2; exit 3')).toEqual({ output: 'no', exitCode: 3, truncated: false });
    expect(await backend.execute(':')).toEqual({ output: '', exitCode: 0, truncated: false });
    const { output, truncated } = await backend.execute('seq 100000 | tee /tmp/long');
    expect(truncated).toBe(true);
    expect(output).toMatch(/bytes are cut here\. All of it is in \S+: search that\.\]/);
    expect((await backend.read('/tmp/long', 0, 50_000)).content).toContain('25000\n');
    expect((await backend.grep('0', '/tmp/long')).matches).toHaveLength(33_571);
    expect(await backendWith({ timeoutMs: 100 }).execute('sleep 600')).toMatchObject({ exitCode: 124 });
  });

  test('bytes go both ways, and each file fails alone', async () => {
    const backend = backendWith();
    const bytes = Buffer.alloc(3_000_000, Buffer.from([0, 255, 13, 10, 128]));
    const uploads = await backend.uploadFiles([
      ['/.stockade/x', bytes],
      ['/tmp/é & #/b', bytes],
      ['/tmp/empty', new Uint8Array()],
    ]);
    expect(uploads.map(({ error }) => error)).toEqual(['permission_denied', null, null]);
    const downloads = await backend.downloadFiles(['/tmp/é & #/b', '/tmp/empty', '/tmp/none', '/tmp']);
    expect(downloads.map(({ error }) => error)).toEqual([null, null, 'file_not_found', 'is_directory']);
    expect(bytes.equals(downloads[0].content)).toBe(true);
    expect(await backend.delete('/tmp/empty')).toMatchObject({ path: '/tmp/empty' });
  });

  test('a lost sandbox is reported and replaced, and closing ends it', async () => {
    const backend = backendWith();
    await server.api('DELETE', `/sandboxes/${await backend.sandboxId()}`);
    await expect(backend.ls('/tmp')).rejects.toThrow('The next call starts a new one');
    expect((await backend.ls('/home')).files).not.toEqual([]);
    const id = await backend.sandboxId();
    await backend.close();
    expect(await isGone(id)).toBe(true);
    expect((await backend.ls('/home')).files).not.toEqual([]);
  });

  test('aborting a run kills its command', async () => {
    const backend = backendWith();
    await abortDuring(
      (command, signal) => ask(backend, [['execute', { command }]], { signal }),
      async (command) => (await backend.execute(command)).exitCode,
    );
  });
});
