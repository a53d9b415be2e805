import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { useServer } from './support/fixtures.ts';
import { scratchDirectory } from './support/scratch.ts';

const server = useServer();

function runAmong(files, args, input = '') {
  const cwd = scratchDirectory();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(`${cwd}/${path}`), { recursive: true });
    writeFileSync(`${cwd}/${path}`, text);
  }
  return server.cli(['run', ...args], { cwd, input }).then((result) => ({ ...result, files: readdirSync(cwd) }));
}

const NODE = 'console.log(process.argv.slice(2).join("|"), readFileSync(0, "utf8")); process.exit(3)';

test.each([
  ['-a b.py', 'import sys\nif __name__ == "__main__": print("|".join(sys.argv[1:]), input()); sys.exit(3)'],
  ['a.js', `const { readFileSync } = require("fs"); ${NODE}`],
  ['a.ts', `\uFEFFimport { readFileSync } from "fs"; enum E { A }; const e: E = await E.A;\r\n${NODE}`],
  ['b.ts', `import { readFileSync } from "fs"; const here: string = __dirname; ${NODE}`],
  ['A.SH', '\uFEFF#!/bin/sh\r\nIFS="|"\r\necho "$* $(cat)"\r\nexit 3\r\n'],
])('%s gets its arguments and input, and gives its status', async (name, text) => {
  const result = await runAmong({ [name]: text }, ['--policy', 'strict', `./${name}`, '--help', '$x y'], 'fed');
  expect(result).toMatchObject({ status: 3, stdout: '--help|$x y fed\n', stderr: '' });
});

test('a script finds what was copied beside it, and an error names its line', async () => {
  const files = {
    'src/main.ts':
      'import { a } from "./a"; import { b } from "./b.js";\nconsole.log(a + b);\ntype T = 1;\nthrow new Error("no")',
    'src/a/index.ts': 'export const a: number = 40',
    'src/b.ts': 'export const b = 2 as number',
  };
  const { status, stdout, stderr } = await runAmong(files, ['--copy', '.', '-w', '/tmp', 'src/main.ts']);
  expect([status, stdout]).toEqual([1, '42\n']);
  expect(stderr).toContain('/tmp/src/main.ts:4');
});

test('after "--" the name is a command of the sandbox, and each mistake points to the other form', async () => {
  expect(await runAmong({ 'a.py': '' }, ['--', 'a.py'])).toMatchObject({
    status: 127,
    stderr: expect.stringContaining('leave out "--"'),
  });
  expect(await runAmong({}, ['a.py'])).toMatchObject({
    status: 127,
    stderr: expect.stringContaining('put "--" before'),
  });
});

test('a picture that would be lost is named, and a figure that is no PNG is not saved', async () => {
  const script = 'touch chart.png; mkdir /tmp/.stockade-figures; echo text >/tmp/.stockade-figures/1.png';
  const { stderr, files } = await runAmong({ 'a.sh': script }, ['a.sh']);
  expect(stderr).toMatch(/is not a PNG\n.*--take chart\.png\n/);
  expect(files).toEqual(['a.sh']);
});
