import fc from 'fast-check';
import { expect, test } from 'vitest';
import { toolsPlan } from './tools.ts';

const installs = (...tools: string[]) => {
  const step = toolsPlan(tools).stages[1]?.steps[0];
  return step?.type === 'run' ? step.command.slice(3) : undefined;
};

test('friendly names become packages, and other names stay as they are', () => {
  expect(installs('python,node', 'g++', 'libfoo1.2', 'constructor')).toEqual([
    ...['constructor', 'g++', 'libfoo1.2', 'nodejs', 'python-is-python3', 'python3'],
  ]);
});

test('order, repeats, case and spaces do not change the plan', () => {
  expect(toolsPlan([' Git, python,', 'git\r\n'])).toEqual(toolsPlan(['python', 'git']));
});

test.each(['-y', 'bash-', 'git=1', 'git/sid', 'a;b', '$(id)', '~ngit', 'git*', './x.deb', 'x', 'a'.repeat(101)])(
  '%s is refused',
  (name) => expect(() => toolsPlan(['git', name])).toThrow(/cannot be the name of a tool. Name Debian packages/),
);

test('no tools, or too many, are refused', () => {
  expect(() => toolsPlan([' , '])).toThrow('names no tool');
  expect(() => toolsPlan(Array.from({ length: 2000 }, (_, index) => `tool${index}`))).toThrow('the most is 200');
});

test('whatever the text, apt is given plain names or nothing', () => {
  const text = fc.string({ unit: fc.constantFrom(...'ab1+-.,= /~?\n') });
  fc.assert(
    fc.property(text, (tools) => {
      let names: Iterable<string> | undefined;
      try {
        names = installs(tools);
      } catch (error) {
        expect(error).toMatchObject({ code: 'invalid_argument' });
      }
      for (const name of names ?? []) expect(name).toMatch(/^\w[\w+.-]*[\w+]$/);
    }),
  );
});
