import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Template, waitForURL } from 'e2b';
import { describe, expect, test } from 'vitest';
import { beginCell, hangUpOn, interpreterOn, resultOf } from '../../support/cells.ts';
import { output, useServer } from '../../support/fixtures.ts';
import { scratchDirectory } from '../../support/scratch.ts';
import { run } from '../../support/server.ts';

const TEMPLATE = 'code-interpreter-v1';
const server = useServer({
  config: `
pools: []
policies:
  gvisor: { tier: gvisor, limits: { memory: 512MiB } }
  gvisor-strict: { tier: gvisor, filesystem: { root: read-only, sudo: false }, previews: none }
`,
});
const isPng = (path) => readFileSync(path).toString('latin1', 1, 4) === 'PNG';
const UNTIL_INTERRUPTED = 'import time; print("begun", flush=True); time.sleep(999)';

/** With a pool that is not refilled, since that would take a core from the tests. */
async function pooled(options) {
  await server.cli(['pools', 'set', TEMPLATE, '1']);
  await server.poolsFull();
  const sandbox = await interpreterOn(server, options);
  await server.cli(['pools', 'set', TEMPLATE, '0']);
  return sandbox;
}

test('the example reads a CSV and gets a chart', async () => {
  const cwd = scratchDirectory();
  const root = resolve(import.meta.dirname, '../../..');
  const example = `${root}/examples/code-interpreter.mjs`;
  expect(readFileSync(`${root}/docs/code-interpreter.md`, 'utf8')).toContain(readFileSync(example, 'utf8'));
  expect(await run('node', [example], { cwd, env: server.env })).toEqual({
    status: 0,
    stdout: 'North 165\nSouth 80\nWest 150\n',
    stderr: '',
  });
  expect(isPng(`${cwd}/sales.png`)).toBe(true);
});

describe('a kernel that was started in a pool', () => {
  const SEEN =
    "import os, sys; f\"{'pandas' in sys.modules} {os.getcwd()} {os.getenv('OWN')} {os.getenv('E2B_SANDBOX_ID')}\"";

  test("has its libraries imported, and gets its sandbox's variables and its context's directory", async () => {
    const sandbox = await pooled({ envs: { OWN: 'mine' } });
    const context = await sandbox.createCodeContext({ cwd: '/tmp' });
    expect(await resultOf(sandbox, SEEN, { context })).toBe(`True /tmp mine ${sandbox.sandboxId}`);
  });

  test('is not used if the sandbox has a variable that Python reads at its start', async () => {
    const sandbox = await pooled({ envs: { PYTHONPATH: '/opt/mine' } });
    expect(await resultOf(sandbox, 'import sys; "/opt/mine" in sys.path')).toBe('True');
    expect(await output(sandbox, 'pgrep -cx python3')).toBe('1\n');
  });
});

test.each(['strict', 'gvisor-strict'])(
  'under %s Python keeps its state through an interrupt, and a crash is told',
  async (policy) => {
    const sandbox = await interpreterOn(server, { policy });
    await hangUpOn(server, sandbox, { code: `kept = 7; ${UNTIL_INTERRUPTED}` });
    expect(await resultOf(sandbox, 'kept')).toBe('7');
    expect((await sandbox.runCode('import ctypes; ctypes.string_at(0)')).error.value).toContain('SIGSEGV');
    expect((await sandbox.runCode('echo $((6 * 7))', { language: 'bash' })).logs.stdout).toEqual(['42\n']);
  },
);

test('under gVisor the state outlasts a pause, copies draw their own numbers, and the memory limit is told', async () => {
  const sandbox = await interpreterOn(server, { policy: 'gvisor' });
  await sandbox.runCode('import os, random, numpy; numpy.random.rand(); random.seed(1); kept = 7');
  await sandbox.runCode('Math.random()', { language: 'js' });
  await beginCell(sandbox, UNTIL_INTERRUPTED);
  await sandbox.pause();
  await sandbox.connect();
  expect(await resultOf(sandbox, 'kept, random.randrange(100)')).toBe('(7, 17)');
  const all = [sandbox, ...(await sandbox.fork({ count: 2 }))];
  const drawn = [];
  for (const each of all) {
    expect(await resultOf(each, 'f"{kept} {os.environ[\'E2B_SANDBOX_ID\']}"')).toBe(`7 ${each.sandboxId}`);
    drawn.push(await resultOf(each, 'random.random()'), await resultOf(each, 'numpy.random.rand()'));
    drawn.push(await resultOf(each, 'Math.random()', { language: 'js' }));
  }
  expect(new Set(drawn).size).toBe(9);
  await Promise.all(all.slice(1).map((copy) => copy.kill()));
  const { error } = await sandbox.runCode('hog = b"x" * 2**30');
  expect(error).toMatchObject({ name: 'SandboxStoppedError', value: expect.stringContaining('memory limit') });
});

test("a template with E2B's start command and ready check builds, and runs cells as its user in its directory", async () => {
  const template = Template()
    .fromTemplate(TEMPLATE)
    .setUser('root')
    .setWorkdir('/code')
    .setEnvs({ OWN: 'built' })
    .setStartCmd('sudo /root/.jupyter/start-up.sh', waitForURL('http://localhost:49999/health'));
  await Template.build(template, 'like-e2b', server.sdk);
  for (const policy of ['default', 'gvisor']) {
    const sandbox = await interpreterOn(server, { template: 'like-e2b', policy });
    const { logs } = await sandbox.runCode('echo $(whoami) $PWD $OWN', { language: 'bash' });
    expect(logs.stdout).toEqual(['root /code built\n']);
  }
});

test('a script that imports matplotlib gets the template, and its figures are saved over no file', async () => {
  const cwd = scratchDirectory();
  writeFileSync(
    `${cwd}/plot.py`,
    'import sys, matplotlib.pyplot as plt\nfor n in 2, 3: plt.plot(range(n)); plt.show()\nsys.exit(4)',
  );
  writeFileSync(`${cwd}/plot-1.png`, 'mine');
  const { status, stderr } = await server.cli(['run', 'plot.py'], { cwd });
  expect([status, stderr]).toEqual([
    4,
    expect.stringContaining(`imports matplotlib, so it runs in the template ${TEMPLATE}`),
  ]);
  expect(readdirSync(cwd).filter((name) => isPng(`${cwd}/${name}`))).toEqual(['plot-2.png', 'plot-3.png']);
});
