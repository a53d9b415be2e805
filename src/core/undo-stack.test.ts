import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { withUndo } from './undo-stack.ts';

test('a set-up that succeeds gives its result, and nothing is undone', async () => {
  const step = vi.fn();
  const result = await withUndo(async (undo) => {
    undo(step);
    return 42;
  });
  expect(result).toBe(42);
  expect(step).not.toHaveBeenCalled();
});

test('a failed set-up is undone last first, one step at a time, even past a step that fails', async () => {
  const undone = [];
  const failure = new Error('the set-up failed');
  const setUp = withUndo(async (undo) => {
    undo(() => undone.push('first'));
    undo(() => Promise.reject(new Error('the undoing failed')));
    undo(() => nextTurn().then(() => undone.push('last')));
    throw failure;
  });
  await expect(setUp).rejects.toBe(failure);
  expect(undone).toEqual(['last', 'first']);
});
