import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { useServer } from './support/fixtures.ts';
import { run, STOCKADE, until } from './support/server.ts';
import { startSession, terminalSession } from './support/session.ts';
import { clientOf, sh, untilPrinted } from './support/sessions.ts';

const server = useServer({ config: 'pools: []\npolicies: { asking: { unmatched: ask } }' });
const agent = (args, options) => server.cli(['agent', ...args], options);
const api = () => clientOf(server).sessions;
const latest = async () => (await api().list())[0];

test("run copies files in, passes stdin, shows denials and gives the agent's status; the files can be had afterwards", async () => {
  writeFileSync(`${server.home}/task`, 'from a file\n');
  const script = 'cat task - | tee result; curl -s http://denied.test; exit 4';
  const ran = await agent(['run', '--copy', `${server.home}/task`, '--budget', '2.5', '--', ...sh(script)], {
    input: 'from stdin\n',
  });
  expect(ran).toMatchObject({ status: 4, stdout: 'from a file\nfrom stdin\n' });
  expect(ran.stderr).toMatch(/denied\.test.* is denied/);
  const [{ id, ...row }] = JSON.parse((await agent(['ls', '--json'])).stdout);
  expect(row).toMatchObject({ state: 'ended', policy: 'agent', budget: { usd: 2.5 } });
  expect((await agent(['logs', id])).stdout).toBe(ran.stdout);
  await agent(['cp', `${id}:result`, server.home]);
  expect(readFileSync(`${server.home}/result`, 'utf8')).toBe(ran.stdout);
  expect((await agent(['inspect', id, '--', 'wc', '-l', 'result'])).stdout).toBe('2 result\n');
  expect(await agent(['resume', id, '--', 'head', '-1', 'result'])).toMatchObject({
    status: 0,
    stdout: 'from a file\n',
  });
  expect((await agent(['rm', id])).status).toBe(0);
  expect((await agent(['run', '--', 'no-such-program'])).status).toBe(127);
  expect(await api().list()).toEqual([]);
});

test('killing the CLI ends nothing, and attach then gets the rest and the status', async () => {
  const first = startSession(STOCKADE, ['agent', 'run', '--', ...sh('echo ready; read code; exit $code')], server.env);
  await first.shows('ready');
  first.child.kill('SIGKILL');
  await first.status;
  const second = await agent(['attach', (await latest()).id], { input: '9\n' });
  expect(second).toMatchObject({ status: 9, stdout: 'ready\n' });
});

test('Ctrl-C stops a session, and a detached one restarts by --resume', async () => {
  const { stdout } = await agent(['run', '-d', '--resume', 'echo again; sleep 600', '--', ...sh('kill -9 $$')]);
  const attached = startSession(STOCKADE, ['agent', 'attach', stdout.trim()], server.env);
  await attached.shows('again');
  attached.child.kill('SIGINT');
  expect(await attached.status).toBe(130);
  expect(attached.errors()).toContain('Restart 1 of 3');
  expect((await latest()).ending.reason).toBe('stopped');
});

test('with a terminal, Ctrl-\\ detaches, closing it ends nothing, and Ctrl-C goes to the agent', async () => {
  const first = terminalSession(`${STOCKADE} agent run -t -- sh -c 'stty size; cat'`, server.env);
  await first.shows('33 111');
  first.type('\x1c');
  expect(await first.status).toBe(0);
  const session = await latest();
  const attach = async (word) => {
    const terminal = terminalSession(`${STOCKADE} agent attach ${session.id}`, server.env);
    await terminal.shows('33 111');
    terminal.type(`${word}\r`);
    await untilPrinted(server, session, word);
    return terminal;
  };
  const second = await attach('still');
  second.child.kill('SIGKILL');
  const third = await attach('there');
  third.type('\x03');
  expect(await third.status).toBe(130);
  expect(await latest()).toMatchObject({ restarts: 0, ending: { reason: 'exited' } });
});

test('a request that waits for approval is put to whoever attaches, and one that is settled is not', async () => {
  const { id } = await api().create({ policy: 'asking', command: sh('curl -s http://held.test; echo answered') });
  const [approval] = await until(async () => {
    const { body } = await server.api('GET', '/stockade/v1/approvals');
    return body.length > 0 && body;
  }, 'the request');
  const attached = startSession(STOCKADE, ['agent', 'attach', id], server.env);
  await until(() => attached.errors().includes(`approvals approve ${approval.id}`), 'the question');
  await server.cli(['approvals', 'deny', approval.id]);
  expect(await attached.status).toBe(0);
  const types = (await agent(['logs', '--json', id])).stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line).type);
  expect(types.filter((type) => type.startsWith('approval'))).toEqual(['approval.settled', 'approval.deny']);
});

test('a key given in place of a variable is not repeated', async () => {
  const { status, stderr } = await agent(['run', '--provider-key', 'openai=sk-made-up', '--', 'true']);
  expect([status, stderr.includes('sk-made-up')]).toEqual([125, false]);
});

test("the manual's program runs, in another package that has installed this one", async () => {
  const root = resolve(import.meta.dirname, '..');
  const program = /```js\n(.*?)```/s.exec(readFileSync(`${root}/docs/sessions.md`, 'utf8'))[1];
  const cwd = `${server.home}/other`;
  mkdirSync(`${cwd}/node_modules`, { recursive: true });
  symlinkSync(root, `${cwd}/node_modules/stockade`);
  writeFileSync(`${cwd}/program.mjs`, program);
  const result = await run(process.execPath, ['program.mjs'], { cwd, env: server.env });
  expect(result).toEqual({ status: 0, stdout: 'working\n0 HELLO\n', stderr: '' });
});

test("the manual's first command finds the agent that it copies in", async () => {
  const manual = readFileSync(resolve(import.meta.dirname, '../docs/sessions.md'), 'utf8');
  const copying = /^stockade agent run (.*?) --budget/m.exec(manual)[1].split(' ');
  mkdirSync(`${server.home}/my-agent`);
  writeFileSync(`${server.home}/my-agent/agent.py`, 'print("found")');
  const ran = await agent(['run', ...copying, '--', 'python3', 'agent.py'], { cwd: server.home });
  expect(ran).toMatchObject({ status: 0, stdout: 'found\n' });
});
