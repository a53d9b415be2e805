import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { afterAll, describe, expect, test } from 'vitest';
import { LAUNCHES } from '../src/kernels/protocol.ts';
import { until } from './support/server.ts';

const home = fs.mkdtempSync(`${tmpdir()}/stockade-test-`);
const started = [];

afterAll(() => {
  for (const { child } of started) if (child.exitCode === null) process.kill(-child.pid, 'SIGKILL');
  fs.rmSync(home, { recursive: true });
});

function write(path, text) {
  fs.mkdirSync(dirname(`${home}/${path}`), { recursive: true });
  fs.writeFileSync(`${home}/${path}`, text);
}

/** Stands where the agent does. Output goes to files, which are complete whenever an event comes. */
class Kernel {
  #count = 0;

  constructor(language) {
    const [flag] = LAUNCHES.javascript.slice(1);
    this.outputs = ['out', 'err'].map((name) => `${home}/${started.length}.${name}`);
    this.child = spawn(process.execPath, [flag, resolve(import.meta.dirname, '../dist/kernel-node.cjs'), language], {
      cwd: home,
      env: { PATH: process.env.PATH, HOME: home, SHARED: 'all', npm_config_prefix: `${home}/global` },
      stdio: ['ignore', ...this.outputs.map((path) => fs.openSync(path, 'a')), 'pipe'],
      detached: true,
    });
    this.events = createInterface({ input: this.child.stdio[3] })[Symbol.asyncIterator]();
    started.push(this);
  }

  tell(request) {
    this.child.stdio[3].write(`${JSON.stringify(request)}\n`);
  }

  /** With `interrupt`, once the cell has printed something. */
  async run(code, { env = {}, interrupt = false } = {}) {
    for (const path of this.outputs) fs.truncateSync(path);
    this.tell({ type: 'execute', code, count: ++this.#count, env });
    const cell = {};
    for (;;) {
      const { value, done } = await this.events.next();
      const { type, ...event } = done ? { type: 'done' } : JSON.parse(value);
      if (type === 'done') break;
      if (type === 'result') Object.assign(cell, event.formats);
      if (type === 'error') cell.error = event;
      if (type === 'started' && interrupt) {
        await until(() => fs.statSync(this.outputs[0]).size > 0, 'the cell to begin');
        process.kill(-this.child.pid, 'SIGINT');
      }
    }
    const [stdout, stderr] = this.outputs.map((path) => fs.readFileSync(path, 'utf8'));
    return { ...cell, ...(stdout && { stdout }), ...(stderr && { stderr }) };
  }
}

describe('JavaScript', () => {
  const kernel = new Kernel('javascript');
  const text = async (code, options) => {
    const cell = await kernel.run(code, options);
    expect(cell.error).toBeUndefined();
    return cell.text;
  };

  test.each([
    ['const a = 1', 'const a = 2; a', '2'],
    ['let { b, c: [d, ...e] } = { b: 1, c: [2, 3] }', 'b + d + e[0]', '6'],
    ['let f = 1', 'let f\n;[f]', '[ undefined ]'],
    ['for (var i = 0; i < 3; i++) { var j = i; let hidden }', '[i, j, typeof hidden]', "[ 3, 2, 'undefined' ]"],
    ['for (var key in { k: 1 });', 'key', 'k'],
    ['const early = late(); function late() { return 1 }', 'early', '1'],
    ['function g() { return 1 } function h() { return g() }', 'function g() { return 2 } h()', '2'],
    ['class A { static n = 1 }', 'class A { static n = 2 }\n[A.name, A.n]', "[ 'A', 2 ]"],
    ['const slow = await new Promise((done) => setTimeout(done, 1, 7))', 'await slow * await 6', '42'],
    ['let sum = 0; for await (const n of [1, 2]) sum += n', 'sum // the end', '3'],
    ['async function main() { await null; return 5 }', 'main();', '5'],
    ['const crypto = require("node:crypto")', 'typeof crypto.createHash', 'function'],
    ['import path, { sep as s } from "node:path"\nimport * as os from "os"', 'path.sep + s + os.EOL', '//\n'],
    ['export const x = 1; export default function y() { return 2 }', 'x + y()', '3'],
    ['\uFEFF#!/usr/bin/env node\r\nconst crlf = 1\r\n', '"use strict"; crlf', '1'],
    ['async function sent() { await 1 }', 'String(sent)', 'async function sent() { await 1 }'],
    ['', 'import.meta.dirname === __dirname && require.main === module', 'true'],
  ])('after `%s`, `%s` gives %j', async (first, second, expected) => {
    await text(first);
    expect(await text(second)).toBe(expected);
  });

  test('plain data comes as JSON too, and a form that is too large is left out', async () => {
    expect(await kernel.run('({ a: [1, NaN] })')).toEqual({ text: '{ a: [ 1, NaN ] }', json: { a: [1, null] } });
    expect(await kernel.run('[1n]')).toEqual({ text: '[ 1n ]' });
    expect(await kernel.run('console.log("a"); console.error("b")')).toEqual({ stdout: 'a\n', stderr: 'b\n' });
    expect((await kernel.run('Array(6e5).fill(0)')).stderr).toContain('more than 500,000 values');
    const huge = await kernel.run('["x".repeat(2e7)]');
    expect(Object.keys(huge)).toEqual(['text', 'stderr']);
    expect(huge.stderr).toContain("the result's json is left out");
  });

  test('packages are found beside the cell and globally, also after a miss', async () => {
    expect((await kernel.run('require("near")')).error.value).toContain('npm install near');
    expect((await kernel.run('import far from "far"')).error.value).toContain('npm install far');
    write('node_modules/near/package.json', '{ "main": "main.js" }');
    write('node_modules/near/main.js', 'Object.assign(exports, { hidden: 1 })');
    write('global/lib/node_modules/far/package.json', '{ "exports": { "import": "./far.mjs" } }');
    write('global/lib/node_modules/far/far.mjs', 'export default 2');
    write('own.json', '3');
    const imports = 'import { hidden } from "near"; import far from "far"; const own = require("./own.json");';
    expect(await text(`${imports} [hidden, far, own, (await import("far")).default].join()`)).toBe('1,2,3,2');
    expect((await kernel.run('import { no } from "near"')).error.value).toContain("no export named 'no'");
  });

  test("an error's stack has the cell's lines, and none of the kernel's", async () => {
    const { error } = await kernel.run('const q = 1\nfunction fail() {\n  null.x\n}\nfail()');
    expect(error.name).toBe('TypeError');
    expect(error.traceback).toMatch(/^TypeError: .*\n +at fail \(cell-\d+:3:8\)\n +at cell-\d+:5:\d+$/);
    expect((await kernel.run('1\nlet = = 2')).error.traceback).toMatch(/^let = = 2\n\nSyntaxError.*\n.*:2$/);
    expect((await kernel.run('throw "text"')).error).toMatchObject({ name: 'Error', value: 'text' });
  });

  test.each([
    'void Promise.reject(new RangeError("lost"))',
    'await new Promise(() => setTimeout(() => { throw new RangeError("lost") }))',
  ])('`%s` fails its cell', async (code) => {
    expect((await kernel.run(code)).error).toMatchObject({ name: 'RangeError', value: 'lost' });
  });

  test.each([
    'for (;;);',
    'await new Promise(() => {})',
    'await (async () => { await sleep(1); for (;;); })()',
    'await new Promise(() => setTimeout(() => { for (;;); }))',
    'for (;;) await null',
    'for (;;) try { await sleep(1); kept++ } catch {}',
    'process.on("SIGINT", () => process.exit()); for (;;);',
  ])('an interrupt ends `%s` and keeps the state', async (code) => {
    await text('var kept = 1; const sleep = (ms) => new Promise((done) => setTimeout(done, ms))');
    expect((await kernel.run(`console.log(); ${code}`, { interrupt: true })).error.name).toBe('Interrupted');
    expect(await text('const before = kept; await sleep(1); await sleep(20); kept > 0 && kept === before')).toBe(
      'true',
    );
  });

  test("a cell's variables pass, and those of a set-up stay", async () => {
    expect(await text('process.env.SHARED', { env: { SHARED: 'own' } })).toBe('own');
    kernel.tell({ type: 'setup', env: { LATER: 'set' }, cwd: '/usr' });
    expect(await text('[process.env.SHARED, process.env.LATER, process.cwd()].join()')).toBe('all,set,/usr');
  });

  test('Math.random is even after a new seed', async () => {
    kernel.tell({ type: 'reseed' });
    const { json } = await kernel.run('Array.from({ length: 5000 }, () => Math.random())');
    expect(new Set(json).size).toBe(5000);
    expect([...new Set(json.map((number) => Math.floor(number * 4)))].sort()).toEqual([0, 1, 2, 3]);
  });

  test('it ends when the agent hangs up', async () => {
    kernel.child.stdio[3].end();
    expect(await once(kernel.child, 'exit')).toEqual([0, null]);
  });
});

test('TypeScript has its types stripped, and keeps its lines and unused imports', async () => {
  const kernel = new Kernel('typescript');
  const first = `import { sep, ParsedPath } from 'node:path'
    interface Point { x: number }
    enum Colour { Red, Green }
    class Box<T> { constructor(private readonly item: T) {} }
    const point = { x: await Promise.resolve<number>(2) } satisfies Point`;
  expect(await kernel.run(first)).toEqual({});
  expect((await kernel.run('[sep, Colour.Green, new Box(3).item, point!.x]')).json).toEqual(['/', 1, 3, 2]);
  expect((await kernel.run('type A = 1\nthrow new Error("x" as string)')).error.traceback).toContain('cell-3:2:');
  expect((await kernel.run('let a: = 1')).error.traceback).toMatch(/^let a: = 1\n.*cell-4:1$/s);
});

describe('Bash', () => {
  const kernel = new Kernel('bash');

  test('variables, functions, aliases and the directory last', async () => {
    await kernel.run('declare m="it\'s"\r\ngreet() {\r\n  echo "$1"\r\n}\r\nalias hi=greet; cd /usr');
    expect(await kernel.run('hi "$PWD"\ncat <<END\n$m é\nEND')).toEqual({ stdout: "/usr\nit's é\n" });
  });

  test.each([
    ['false; echo on', undefined, 'on\n'],
    ['echo on; (exit 3)', '3', 'on\n'],
    ['f() { while :; do exit 4; done; echo no; }; f; (echo no); echo no | cat', '4', undefined],
    ['echo on; exit\necho no', undefined, 'on\n'],
    ['set -euxo pipefail; f() { false; echo no; }; f; echo no', '1', undefined],
    ['set -e; false || echo on; x=$(exit 5); echo no', '5', 'on\n'],
    ['if then', '2', undefined],
    ['echo "open', '2', undefined],
    ['echo $((1 / 0))', '1', undefined],
    ['cat; read line; echo "[$line]"', undefined, '[]\n'],
    ['trap "echo no" INT ERR; exec 3>/dev/null </dev/zero', undefined, undefined],
  ])('`%s` gives the status %s, and keeps the shell', async (code, status, stdout) => {
    await kernel.run('kept=yes');
    const cell = await kernel.run(code);
    expect([cell.error?.value, cell.stdout]).toEqual([status, stdout]);
    expect(await kernel.run('false; echo $kept$unset')).toEqual({ stdout: 'yes\n' });
  });

  test.each([
    'sh -c "echo; exec sleep 100"',
    'echo; while :; do :; done',
    'f() { for i in 1 2; do sh -c "echo; exec sleep 100" | cat; done; }; f',
    'echo; sleep 100 & wait',
  ])('an interrupt ends `%s`, and keeps the state', async (code) => {
    const cell = await kernel.run(`kept=$RANDOM; was=$kept; ${code}; kept=lost`, { interrupt: true });
    expect(cell.error.name).toBe('Interrupted');
    expect(await kernel.run('[[ $kept == "$was" ]]')).toEqual({});
  });

  test("a cell's variables are text, are exported, and pass", async () => {
    const env = { SHARED: '$(echo no) \'"\n' };
    expect((await kernel.run('printenv SHARED', { env })).stdout).toBe(`${env.SHARED}\n`);
    expect((await kernel.run('echo no', { env: { 'echo no;A': '' } })).error.value).toContain('variable named');
    kernel.tell({ type: 'setup', env: { LATER: 'a b' }, cwd: '/etc' });
    expect((await kernel.run('printenv SHARED LATER PWD')).stdout).toBe('all\na b\n/etc\n');
  });

  test('the kernel ends with its shell', async () => {
    const [, [status]] = await Promise.all([kernel.run('exec sh -c "exit 9"'), once(kernel.child, 'exit')]);
    expect(status).toBe(9);
  });
});
