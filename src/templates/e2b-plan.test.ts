import fc from 'fast-check';
import { expect, test } from 'vitest';
import { expandStep } from '../dockerfile/expand.ts';
import { e2bBuild, planOf } from './e2b-plan.ts';
import { planSchema } from './plan-schema.ts';

const stepOf = (step) => planSchema.parse(planOf(e2bBuild.parse({ steps: [step] }))).stages[0].steps[0];
const expandedValue = (value) => expandStep(stepOf({ type: 'ENV', args: ['A', value] }), { B: 'b' }).variables[0].value;
const text = (...more) => fc.string({ minLength: 1, unit: fc.constantFrom(...'a "\'\\`{}*\n', ...more) });

test('a value has its variables expanded, and nothing else about it changes', () => {
  fc.assert(fc.property(text(), (value) => expandedValue(`${value}$B/$(id)`) === `${value}b/$(id)`));
});

test('a path is taken as it is', () => {
  fc.assert(fc.property(text('$B'), (path) => expandStep(stepOf({ type: 'WORKDIR', args: [path] }), {}).path === path));
});

test("a variable's value is not in its step's label", () => {
  expect(stepOf({ type: 'ENV', args: ['A', 'secret', 'B', 'secret'] }).label).toBe('ENV A B');
});

test.each([
  [{ type: 'RUN' }, 'Step 1, "RUN", has no arguments'],
  [{ type: 'ENV', args: ['A'] }, 'needs a value for each name'],
  [{ type: 'COPY', args: ['a', 'b'] }, 'filesHash'],
  [{ type: 'EXPOSE', args: ['80'] }, 'is not RUN, COPY'],
])('%j is refused', (step, message) => expect(() => stepOf(step)).toThrow(message));
