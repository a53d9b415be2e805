import fc from 'fast-check';
import { expect, test } from 'vitest';
import { settingOf, soundEvidence } from '../../../test/support/review.ts';
import { judge } from '../../review/review.ts';
import { reviewReport } from './review-report.ts';
import { reviewText } from './review-text.ts';

const SETTING = settingOf('', 'open');

/** A review in which the guest has said this. */
function reviewWith(said) {
  const evidence = soundEvidence();
  evidence.sight.waysUp = [said];
  const guarantees = [
    { section: 'Isolation', promise: 'No root', status: 'failed', evidence: said, test: 'a.test.ts' },
  ];
  const facts = { policy: 'open', tier: 'container', template: 'base', startedAt: '', hostname: '', configSha256: '' };
  return { ...judge(SETTING, evidence, []), ...facts, guarantees, versions: {}, sandboxes: [], auditHead: {} };
}

test("a guest's text is text, in the terminal and in the report", () => {
  const pieces = [
    '\u001b[2J',
    '\n',
    '\r',
    '\u202e',
    '|',
    '<img src=x>',
    '[a](b)',
    'https://a.test',
    '`',
    '\\',
    '  ',
    ' ',
    'Passed.',
  ];
  const plain = reviewWith('x');
  const unindented = (review) =>
    reviewText(review, 80)
      .split('\n')
      .filter((line) => /^ {0,16}\S/.test(line)).length;
  const cells = (text) => text.split('|').length;
  const unescaped = (review) => reviewReport(review).replace(/\\./g, '');
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...pieces), { maxLength: 30 }), (parts) => {
      const review = reviewWith(parts.join(''));
      for (const text of [reviewText(review, 80), reviewReport(review)])
        expect(text.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u);
      expect(unindented(review)).toBe(unindented(plain));
      expect(unescaped(review)).not.toMatch(/[<[`]|:\/\//);
      expect(cells(unescaped(review))).toBe(cells(unescaped(plain)));
    }),
    { numRuns: 50 },
  );
});

test('it fits 80 columns, and ends with what failed and how to accept a finding', () => {
  const text = reviewText(reviewWith('sudo'), 80);
  expect(text.split('\n').filter((line) => line.length > 80)).toEqual([]);
  expect(text).toMatch(/What failed: no-root, any-host, public-previews$/);
  const [yaml] = /^ {2}review:\n( {4}.*\n)+/m.exec(text);
  expect(() => settingOf(yaml)).toThrow('expected a reason');
  expect(judge(settingOf(yaml.replace(/#.*/g, 'why'), 'open'), soundEvidence(), []).ok).toBe(true);
});
