import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { StepQueue } from './step-queue.ts';

test("steps keep to both limits, a project's own backlog holds no other up, and a cancelled one never starts", async () => {
  const queue = new StepQueue(() => ({ concurrent: 3, perProject: 2 }));
  const [started, waited, finish, cancel] = [[], [], {}, new AbortController()];
  const runs = ['a1', 'a2', 'a3', 'b1', 'b2', 'b3'].map((name) => {
    const work = () => new Promise((resolve) => started.push(name) && (finish[name] = resolve));
    return queue.run(
      name[0],
      name === 'b2' ? cancel.signal : new AbortController().signal,
      () => waited.push(name),
      work,
    );
  });
  await nextTurn();
  expect({ started, waited }).toEqual({ started: ['a1', 'a2', 'b1'], waited: ['a3', 'b2', 'b3'] });
  cancel.abort(new Error('cancelled'));
  await expect(runs[4]).rejects.toThrow('cancelled');
  finish.b1();
  await nextTurn();
  finish.a1();
  await nextTurn();
  expect(started).toEqual(['a1', 'a2', 'b1', 'b3', 'a3']);
});
