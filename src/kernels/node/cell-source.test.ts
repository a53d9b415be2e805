import { createContext, runInContext } from 'node:vm';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { cellSource } from './cell-source.ts';

/** Each declares `$`, and notes what it has computed. */
const STATEMENTS = [
  'const $ = 1, $b = [$]\nnote($b)',
  'let $\nnote($)',
  'var $\nnote($)',
  'let { $ = 2, ...$b } = { z: 1 }\nnote([$, $b])',
  'var [$ = await 3] = []\nnote({ $ })',
  'if (true) var $ = 4\nelse note(0)\nnote($)',
  'for (var $ = 0, $b; $ < 2; $++) note($)',
  'for (var { length: $ } of ["ab"]) note($)',
  'for await (var $ of [5]) note(await $)',
  'note($())\nfunction $() {\nvar inner = 6\nreturn inner\n}',
  'class $ extends (await Object) { static { var inner = note(7) } }',
  'const $ = async () => await 8\nnote(await(await $()) + 1)',
  'label: { const $ = note([await 9]); break label }',
  'switch (1) { case 1: var $ = 10 }\nnote($)',
];

async function notesOf(functions, body) {
  const notes = [];
  const context = createContext({ note: (value) => notes.push(JSON.stringify(value)) });
  runInContext(functions, context);
  await runInContext(`(async (__resume) => {${body}\n})`, context)((value) => value);
  return notes;
}

test('a cell does what its text would as the body of an async function, on the same lines', async () => {
  const parts = fc.array(fc.tuple(fc.constantFrom(...STATEMENTS), fc.constantFrom('\n', ';', ' // c\r\n', ';;\n')));
  const property = fc.asyncProperty(parts, async (chosen) => {
    const code = chosen.map(([text, end], index) => text.replaceAll('$', `v${index}`) + end).join('');
    const { variables, functions, body } = cellSource(code);
    expect(await notesOf(`var _${variables.map((name) => `,${name}`).join('')};${functions}`, body)).toEqual(
      await notesOf('', code),
    );
    expect(body.split('\n').length).toBe(code.split('\n').length);
  });
  await fc.assert(property);
});
