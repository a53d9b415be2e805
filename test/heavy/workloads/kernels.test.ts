import * as fs from 'node:fs';
import { beforeAll, describe, expect, test } from 'vitest';
import { build } from '../../support/builds.ts';
import { createInterpreter, hangUpOn, interpreterOn, resultOf } from '../../support/cells.ts';
import { useServer } from '../../support/fixtures.ts';
import { R_PACKAGES } from './r-packages.ts';

const server = useServer({
  config: `
pools: [{ template: code-interpreter-v1, size: 1 }]
policies:
  sheltered: { tier: gvisor }
`,
});
const PNG = 'iVBORw0KGgo';
let sandbox;

beforeAll(async () => {
  await server.poolsFull();
  sandbox = await createInterpreter(server, { timeoutMs: 900_000 });
});

async function run(code, options, where = sandbox) {
  const execution = await where.runCode(code, options);
  expect(execution.error?.traceback).toBeUndefined();
  return { ...execution, stdout: execution.logs.stdout.join(''), stderr: execution.logs.stderr.join('') };
}

const mainOf = async (code) => (await run(code)).results.find(({ isMainResult }) => isMainResult);
const IMPORTED =
  'import sys; [name for name in ("numpy", "pandas", "matplotlib", "PIL", "jedi") if name in sys.modules]';

describe('Python', () => {
  test('a warm kernel has the libraries, and one on demand has none', async () => {
    expect((await mainOf(IMPORTED)).json).toEqual(['numpy', 'pandas', 'matplotlib', 'PIL']);
    const context = await sandbox.createCodeContext();
    expect(await resultOf(sandbox, IMPORTED, { context })).toBe('[]');
    const figure = await run('import matplotlib.pyplot as plt; plt.plot([1]); plt.show()', { context });
    expect([figure.results[0].chart.type, figure.stderr]).toEqual(['line', '']);
    await sandbox.removeCodeContext(context);
  });

  test("BLAS has as many threads as the sandbox's limit has processors", async () => {
    const { cpuCount } = await sandbox.getInfo();
    const code = 'import threadpoolctl; {p["num_threads"] for p in threadpoolctl.threadpool_info()}';
    expect(await resultOf(sandbox, code)).toBe(`{${cpuCount}}`);
  });

  test('output of prints, commands and magics is in order', async () => {
    const code = 'import os\nword = "b"\nprint("a", end=" ")\n!echo {word}\nos.system("echo c")';
    expect((await run(code)).stdout).toBe('a b\nc\n');
    expect((await run('%%bash\necho e')).stdout).toBe('e\n');
    expect((await run('len?')).stdout).toContain('Return the number of items');
  });

  test('what %pip installs can be imported at once', async () => {
    expect((await sandbox.runCode('import tiny')).error.name).toBe('ModuleNotFoundError');
    const code = `import zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'size = 1')
    for name, text in dict(METADATA='Name: tiny\\nVersion: 1', WHEEL='Wheel-Version: 1.0', RECORD='').items():
        wheel.writestr(f'tiny-1.dist-info/{name}', f'Metadata-Version: 2.1\\n{text}')
%pip install --no-index --no-deps tiny-1-py3-none-any.whl
import tiny; tiny.size`;
    expect(await resultOf(sandbox, code)).toBe('1');
  });

  test('a cell may await, run a loop of its own, fork, and import what it has written', async () => {
    await run('import asyncio\nlater = asyncio.create_task(asyncio.sleep(0.01, 2)); await asyncio.sleep(0)');
    expect(await resultOf(sandbox, 'await later')).toBe('2');
    expect(await resultOf(sandbox, 'asyncio.run(asyncio.sleep(0, 3))')).toBe('3');
    await run('%%writefile own.py\nfour = 4');
    const code =
      'import multiprocessing, own\ndef add(n): return n + own.four\nwith multiprocessing.Pool(1) as p: sums = p.map(add, [1])\nsums';
    expect(await resultOf(sandbox, code)).toBe('[5]');
  });

  test.each([
    ['def f():\n  return 1 / 0\nf()', 'ZeroDivisionError', '----> 2   return 1 / 0'],
    ['1 +', 'SyntaxError', '1 +\n'],
    ['input("Name?")', 'EOFError', 'A cell has no input'],
    ['exit(3)', 'SystemExit', 'SystemExit: 3'],
    ['%nothing', 'UsageError', '`%nothing` not found'],
    ['raise ValueError("x" * 30_000_000)', 'ValueError', '[…]'],
  ])('`%s` is a %s', async (code, name, part) => {
    await run('word = "kept"');
    const { error } = await sandbox.runCode(code);
    expect(error.name).toBe(name);
    expect(error.traceback.includes(part)).toBe(true);
    expect(error.traceback.includes('\x1b')).toBe(false);
    expect(await resultOf(sandbox, 'word')).toBe('kept');
  });

  test.each([
    'while True: pass',
    '!sleep 100',
    'while True: await asyncio.sleep(0.001); turns += 1',
    'async def spin():\n  while True: pass\nasyncio.run(spin())',
    'while True: display(list(range(20000)))',
  ])('an interrupt ends `%s`, and keeps the state', async (code) => {
    await hangUpOn(server, sandbox, { code: `import asyncio; turns = 1; print()\n${code}` });
    expect(await resultOf(sandbox, 'before = turns; await asyncio.sleep(0.02); 0 < turns == before')).toBe('True');
  });

  test('a copy of the sandbox draws other random numbers, and every kernel runs under gVisor', async () => {
    const original = await interpreterOn(server, { policy: 'sheltered' });
    const draws = { python: 'import random; random.random()', js: 'Math.random()', bash: 'echo $RANDOM$RANDOM' };
    const draw = async (where, language) => {
      const { stdout, results } = await run(draws[language], { language }, where);
      return stdout || results[0].text;
    };
    for (const language in draws) await draw(original, language);
    const [copy] = await original.fork();
    for (const language in draws) expect(await draw(copy, language)).not.toBe(await draw(original, language));
    await hangUpOn(server, copy, { code: 'var kept = 1; console.log(); for (;;);', language: 'js' });
    expect(await resultOf(copy, 'kept', { language: 'js' })).toBe('1');
    await copy.kill();
  });

  test("JavaScript runs on the bundle's Node in an image that has none", async () => {
    const bare = await interpreterOn(server, { template: 'minimal' });
    expect(await resultOf(bare, 'const n: number = 6; n * 7', { language: 'ts' })).toBe('42');
  });

  test('without IPython it still keeps state, awaits and reports', async () => {
    const plain = await interpreterOn(server, { template: 'base' });
    await run('import asyncio\nn = await asyncio.sleep(0, 20)', {}, plain);
    const { results } = await run('display("shown"); {"n": n + 1}', {}, plain);
    expect(results).toMatchObject([{ text: 'shown' }, { json: { n: 21 }, isMainResult: true }]);
    expect((await plain.runCode('\nn / 0')).error.traceback).toMatch(/^Traceback.*\n.*<cell 3>", line 2.*\n +n \/ 0/);
  });
});

describe('results', () => {
  test('each of the rich formats', async () => {
    const { results } = await run(`
from IPython.display import *
display(HTML('<b>a</b>'), Markdown('*a*'), SVG('<svg/>'), Latex('$a$'), JSON({'a': 1}), Javascript('a()'))
display({'application/pdf': b'%PDF', 'text/csv': 'a,b'}, raw=True)
"'quoted'"`);
    expect(results.map(({ raw }) => raw)).toMatchObject([
      ...[{ html: '<b>a</b>' }, { markdown: '*a*' }, { svg: '<svg/>' }, { latex: '$a$' }, { json: { a: 1 } }],
      ...[{ javascript: 'a()' }, { pdf: btoa('%PDF'), extra: { 'text/csv': 'a,b' } }, { text: "'quoted'" }],
    ]);
    expect(results.findIndex(({ isMainResult }) => isMainResult)).toBe(7);
  });

  test('lists, dicts and data frames come as strict JSON', async () => {
    await run('import numpy as np, pandas as pd');
    const mixed = await mainOf('{1: (np.int8(2), np.nan), "at": np.array(["2024-01-02"], "datetime64[ns]")}');
    expect(mixed.json).toEqual({ 1: [2, null], at: ['2024-01-02T00:00:00'] });
    expect((await mainOf('[object()]')).formats()).toEqual([]);
    expect((await mainOf('ring = []; ring.append(ring); ring')).text).toBe('[[...]]');
    const frame = await mainOf(`
f = pd.DataFrame({'n': [1.5, np.inf], 'at': pd.to_datetime(['2024-01-02', None]), 0: pd.array([None, 1], 'Int64')})
pd.concat([f, f.n], axis=1)`);
    expect(frame.data).toEqual({ n: [1.5, null], at: ['2024-01-02T00:00:00', null], 0: [null, 1], 'n.1': [1.5, null] });
    expect(frame.html).toContain('<table');
  });

  test.each([
    ['pd.DataFrame(np.zeros((5_000_000, 2)))', 'data'],
    ['list(range(600_000))', 'json'],
    ['HTML("x" * 20_000_000)', 'html'],
  ])('`%s` loses only its %s, and says so', async (code, format) => {
    const { results, stderr } = await run(code);
    expect(results[0].text).toBeTruthy();
    expect(results[0].formats()).not.toContain(format);
    expect(stderr).toContain(`the result's ${format} is left out`);
  });

  test('an image is shown as a value, by show, and by saving it, but not a hundred times', async () => {
    const code =
      'from PIL import Image; import io\ni = Image.new("RGB", (4, 4)); i.show(); i.save(io.BytesIO(), "png"); i.save("i.png"); i';
    const { results } = await run(code);
    expect(results.map(({ png, jpeg }) => png.slice(0, 11) + jpeg.slice(0, 4))).toEqual(Array(3).fill(`${PNG}/9j/`));
    expect((await run('for _ in range(100): i.save("i.png")')).results).toHaveLength(20);
  });
});

describe('charts', () => {
  beforeAll(() =>
    run('%matplotlib inline\nimport matplotlib.pyplot as plt, numpy as np, pandas as pd, seaborn as sns'),
  );

  async function chartOf(code) {
    const { results } = await run(code);
    const pictures = results.filter(({ png }) => png?.startsWith(PNG));
    expect(pictures).toHaveLength(1);
    return pictures[0].chart;
  }

  test('a CSV file becomes a bar chart', async () => {
    await sandbox.files.write('sales.csv', 'town,2023,2024\nOslo,1,2\nRiga,3,4.5\n');
    const code = 'pd.read_csv("sales.csv").plot.bar(x="town", title="Sales", ylabel="Sum (EUR)"); plt.show()';
    expect(await chartOf(code)).toEqual({
      ...{ type: 'bar', title: 'Sales', x_label: 'town', y_label: 'Sum (EUR)', x_unit: null, y_unit: 'EUR' },
      elements: [
        { label: 'Oslo', group: '2023', value: 1 },
        { label: 'Riga', group: '2023', value: 3 },
        { label: 'Oslo', group: '2024', value: 2 },
        { label: 'Riga', group: '2024', value: 4.5 },
      ],
    });
  });

  const day = (number) => `2024-01-0${number}T00:00:00`;
  const FRAME = 'pd.DataFrame({"x": [1, 2, 1, 2], "y": [1, 2, 3, 4], "k": list("aabb")})';

  // biome-ignore format: a table
  test.each([
    ['plt.plot([1, 2], [10, np.nan], label="a"); plt.plot([5]); plt.axhline(3); plt.yscale("log"); plt.xticks([1, 2], "pq"); plt.xlabel("t [s]")',
      { type: 'line', x_unit: 's', x_scale: 'linear', y_scale: 'log', x_ticks: [1, 2], x_tick_labels: ['p', 'q'],
        elements: [{ label: 'a', points: [[1, 10], [2, null]] }, { label: 'Line 1', points: [[0, 5]] }] }],
    ['plt.plot(np.array(["2024-01-01", "2024-01-03"], "datetime64[D]"), ["low", "high"])',
      { x_scale: 'datetime', x_ticks: expect.arrayContaining([day(2)]), y_scale: 'categorical', y_tick_labels: ['low', 'high'],
        elements: [{ points: [[day(1), 'low'], [day(3), 'high']] }] }],
    ['pd.Series([1, 2, 3], pd.date_range("2024-01-01", periods=3)).plot()',
      { x_scale: 'datetime', elements: [{ points: [[day(1), 1], [day(2), 2], [day(3), 3]] }] }],
    [`sns.lineplot(${FRAME}, x="x", y="y", hue="k")`,
      { type: 'line', elements: [{ label: 'a', points: [[1, 1], [2, 2]] }, { label: 'b' }] }],
    ['plt.errorbar([1, 2], [3, 4], yerr=1, capsize=3, label="a"); plt.plot([5]); plt.legend()',
      { type: 'line', elements: [{ label: 'a', points: [[1, 3], [2, 4]] }, { label: 'Line 1' }] }],
    ['plt.colorbar(plt.scatter([1, 2], [3, 4], c=[1, 2], label="a")); plt.plot([5], [6], "o")',
      { type: 'scatter', elements: [{ points: [[5, 6]] }, { label: 'a', points: [[1, 3], [2, 4]] }] }],
    ['plt.barh(["a", "b"], [1, 2]); plt.xlabel("Sum"); plt.gcf()',
      { type: 'bar', y_label: 'Sum', elements: [{ label: 'a', group: 'Group 0', value: 1 }, { label: 'b', value: 2 }] }],
    [`sns.barplot(${FRAME}, x="x", y="y", hue="k")`,
      { elements: [{ label: '1', group: 'a', value: 1 }, { label: '2' }, { label: '1', group: 'b', value: 3 }, {}] }],
    ['plt.hist([0, 1, 4], bins=2); plt.savefig("h.png"); plt.close()',
      { type: 'bar', elements: [{ label: '1', value: 2 }, { label: '3', value: 1 }] }],
    ['plt.pie([1, 3], labels=["a", "b"]); plt.savefig("p.png"); plt.show()',
      { type: 'pie', elements: [{ label: 'a', angle: 90, radius: 1 }, { label: 'b', angle: 270 }] }],
    ['plt.boxplot([[1, 2, 3, 4, 50], [7]], tick_labels=["a", "b"])',
      { type: 'box_and_whisker', elements: [
        { label: 'a', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] }, { label: 'b' }] }],
    [`sns.boxplot(${FRAME}, x="y", y="k")`,
      { x_label: 'k', elements: [{ label: 'a', median: 1.5 }, { label: 'b', median: 3.5 }] }],
    ['f, (a, b, _) = plt.subplots(1, 3); f.suptitle("All"); a.plot([1]); b.imshow([[1]]); b.set_title("Heat")',
      { type: 'superchart', title: 'All', elements: [{ type: 'line' }, { type: 'unknown', title: 'Heat', elements: [] }] }],
    ['plt.plot(np.arange(2_000_000))', { type: 'unknown', elements: [] }],
  ])('%s', async (code, expected) => {
    expect(await chartOf(code)).toMatchObject(expected);
  });
});

describe('a Jupyter kernel in a template', () => {
  const R = { language: 'r' };
  let withR;

  beforeAll(async () => {
    const debs = fs.readdirSync(R_PACKAGES).filter((name) => name.endsWith('.deb'));
    const files = Object.fromEntries(debs.map((name) => [name, fs.readFileSync(`${R_PACKAGES}/${name}`)]));
    const dockerfile = `FROM code-interpreter-v1
      USER root
      COPY . /tmp/r/
      RUN dpkg --install /tmp/r/*.deb && rm -r /tmp/r && jupyter kernelspec list
      USER user`;
    await build(server, dockerfile, { files, name: 'with-r' });
    withR = await createInterpreter(server, { template: 'with-r' });
  });

  test('R keeps state, prints, draws and fails', async () => {
    expect(await run('x <- 6; cat("a\\n"); message("b")', R, withR)).toMatchObject({
      stdout: 'a\n',
      stderr: expect.stringContaining('b'),
    });
    expect((await run('x * 7', R, withR)).results[0].text).toBe('[1] 42');
    const { png } = (await run('plot(1:x)', R, withR)).results[0];
    expect(png.startsWith(PNG)).toBe(true);
    expect((await withR.runCode('stop("no")', R)).error.value).toContain('no');
  });

  test("a call's variables pass, and an interrupt keeps the state", async () => {
    const code = 'cat(Sys.getenv("OWN", "unset"))';
    expect((await run(code, { ...R, envs: { OWN: 'é"\\\'😀' } }, withR)).stdout).toBe('é"\\\'😀');
    expect((await run(code, R, withR)).stdout).toBe('unset');
    await hangUpOn(server, withR, { ...R, code: 'cat("begun\\n"); flush.console()\nSys.sleep(100)' });
    expect((await run('cat(x)', R, withR)).stdout).toBe('6');
  });

  test('its death is reported, and the next cell gets a new one', async () => {
    expect((await withR.runCode('tools::pskill(Sys.getpid(), tools::SIGKILL)', R)).error).toBeDefined();
    expect((await run('cat(exists("x"))', R, withR)).stdout).toBe('FALSE');
  });
});
