import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../../test/support/chunks.ts';
import { EventSorter } from './event-sorter.ts';

const STEPS = {
  '{"type":"done"}\n': '<done>',
  '{"type": "ready"}\r\n': '<ready>',
  '{"type":"started"}\n': '<started>',
};

test('steps are found however the lines are cut, never inside another line, and all else passes unchanged', () => {
  const other = fc.tuple(
    fc.string({ minLength: 1, maxLength: 100, size: 'max' }),
    fc.constantFrom('\n', '{"type":"done"}\n'),
  );
  const line = fc.oneof(
    fc.constantFrom(...Object.keys(STEPS)),
    other.map((parts) => parts.join('')),
  );
  fc.assert(
    fc.property(fc.array(line), cuts, (lines, sizes) => {
      const sorter = new EventSorter();
      const items = chunked(Buffer.from(lines.join('')), sizes).flatMap((chunk) => [...sorter.push(chunk)]);
      const shown = items.map((item) => (typeof item === 'string' ? `<${item}>` : item.toString()));
      expect(shown.join('')).toBe(lines.map((each) => STEPS[each] ?? each).join(''));
    }),
  );
});
