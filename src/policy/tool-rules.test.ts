import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { load, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';

const decision = (tools, tool, given) => decide(policyOf({ tools }), { type: 'call-tool', tool, arguments: given });
const verdict = (...args) => decision(...args).verdict;
const RANK = { deny: 0, ask: 1, allow: 2 };

test.each([
  [{ allow: ['t.search'] }, 't.search', 'allow'],
  [{ allow: ['T.search'] }, 't.search', 'allow'],
  [{ allow: ['t.search'] }, 't.Search', 'deny'],
  [{ allow: ['t.search'] }, 't.search2', 'deny'],
  [{ allow: ['t.*'] }, 'tt.search', 'deny'],
  [{ allow: ['*.search'] }, 't.admin.search', 'deny'],
  [{ allow: ['*'] }, 't.admin.search', 'allow'],
  [{ allow: ['*'], ask: ['t.close'] }, 't.close', 'ask'],
  [{ allow: ['t.drop'], ask: ['t.drop'], deny: ['t.DR*'] }, 't.drop', 'deny'],
])('%j gives %s the verdict %s', (tools, tool, expected) => expect(verdict(tools, tool, {})).toBe(expected));

test.each([
  // The condition, the arguments, whether an allow holds, and whether a deny does.
  [{ p: 'acme' }, { p: 'acme' }, true, true],
  [{ p: 'acme' }, { p: 'other' }, false, false],
  [{ p: 'acme' }, { p: ' ACME' }, false, true],
  [{ p: 'acme' }, {}, false, true],
  [{ p: { oneOf: 'acme', optional: true } }, {}, true, false],
  [{ p: { oneOf: 'acme', optional: true } }, { P: 'other' }, false, true],
  [{ task: 'a' }, { task: 'a', 'ta\u017f\u212a': 'b' }, false, true],
  [{ p: ['a', 'b'] }, { p: ['a', 'b'] }, true, true],
  [{ p: ['a', 'b'] }, { p: ['a', 'c'] }, false, true],
  [{ p: ['a', 'b'] }, { p: [] }, false, true],
  [{ p: 'a' }, { p: { 0: 'a' } }, false, true],
  [{ force: true }, { force: 1 }, false, true],
  [{ force: true }, { force: false }, false, false],
  [{ n: { min: 1, max: 5 } }, { n: 5 }, true, true],
  [{ n: { min: 1, max: 5 } }, { n: 6 }, false, false],
  [{ n: { min: 1, max: 5 } }, { n: '3' }, false, true],
  [{ path: { like: 'docs/*' } }, { path: 'docs/a..b.md' }, true, true],
  [{ path: { like: 'docs/*' } }, { path: 'docs/../key' }, false, true],
  [{ path: { like: 'docs/*' } }, { path: 'x/%2E%2e%2fdocs/key' }, false, true],
  [{ text: { maxLength: 3 } }, { text: 'four' }, false, false],
  [{ 'repo.owner': 'acme' }, { repo: { owner: 'acme' } }, true, true],
  [{ 'repo.owner': 'acme' }, { 'repo.owner': 'acme' }, false, true],
  [{ 'constructor.name': 'Object' }, {}, false, true],
])('where %j, given %j', (where, given, allows, denies) => {
  const rule = { tool: 't.x', where };
  expect(verdict({ allow: [rule] }, 't.x', given)).toBe(allows ? 'allow' : 'deny');
  expect(verdict({ ask: [rule] }, 't.x', given)).toBe(allows ? 'ask' : 'deny');
  expect(verdict({ allow: ['*'], deny: [rule] }, 't.x', given)).toBe(denies ? 'deny' : 'allow');
  expect(verdict({ allow: ['*'], ask: [rule] }, 't.x', given)).toBe(allows || denies ? 'ask' : 'allow');
});

test.each([
  [{ allow: 't.x' }, 'expected a list'],
  [{ allow: ['search'] }, 'server.tool'],
  [{ allow: [{ tool: 't.x', where: {} }] }, 'expected 1 to 64 conditions'],
  [{ allow: [{ tool: 't.x', where: { p: [] } }] }, 'expected a value'],
  [{ allow: [{ tool: 't.x', where: { p: { pattern: '^a+$' } } }] }, 'unknown key'],
  [{ allow: [{ tool: 't.x', where: { p: { optional: true } } }] }, 'at least one of'],
  [{ allow: [{ tool: 't.x', where: { p: { like: 'a', max: 1 } } }] }, 'one kind'],
  [{ permit: ['t.x'] }, 'unknown key'],
])('%j is refused', (tools, problem) => expect(load({ tools }).problems.join()).toContain(problem));

test('a policy that grants no tool has none', () => {
  for (const tools of [null, [], {}, { allow: [] }, { deny: ['*'] }]) expect(policyOf({ tools }).tools).toBeUndefined();
});

const tool = fc.constantFrom('a.x', 'a.y', 'b.x', 'b.x.y');
const value = fc.constantFrom('u', 'U', 'v', 1, 7, true, null, ['u'], ['u', 'v'], [], { p: 'u' });
const given = fc.dictionary(fc.constantFrom('p', 'P', 'q'), value);
const condition = fc.constantFrom('u', ['u', 1], { max: 5 }, { like: 'u*' }, { oneOf: 'v', optional: true });
const where = fc.dictionary(fc.constantFrom('p', 'q', 'q.p'), condition, { minKeys: 1 });
const pattern = fc.oneof(tool, fc.constantFrom('*', 'a.*', '*.x'));
const rule = fc.oneof(pattern, fc.record({ tool: pattern, where }));
const list = fc.array(rule, { maxLength: 3 });
const rules = fc.record({ allow: list, ask: list, deny: list });

test('the order of rules and of arguments never matters', () =>
  fc.assert(
    fc.property(rules, tool, given, ({ allow, ask, deny }, name, args) => {
      const reversed = { deny: deny.toReversed(), ask: ask.toReversed(), allow: allow.toReversed() };
      const turned = Object.fromEntries(Object.entries(args).reverse());
      expect(verdict(reversed, name, turned)).toBe(verdict({ allow, ask, deny }, name, args));
    }),
  ));

test('one more deny never widens, one more ask never allows, and one more allow never narrows', () =>
  fc.assert(
    fc.property(rules, rule, tool, given, (tools, more, name, args) => {
      const rankWith = (key) => RANK[verdict({ ...tools, [key]: [...tools[key], more] }, name, args)];
      const before = RANK[verdict(tools, name, args)];
      expect(rankWith('deny')).toBeLessThanOrEqual(before);
      expect(rankWith('ask')).toBeLessThanOrEqual(Math.max(before, RANK.ask));
      expect(rankWith('allow')).toBeGreaterThanOrEqual(before);
    }),
  ));

test('no call passes of a tool that cannot be seen', () =>
  fc.assert(
    fc.property(rules, tool, given, (tools, name, args) => {
      if (verdict(tools, name) === 'deny') expect(verdict(tools, name, args)).toBe('deny');
    }),
  ));

test('the line that a denial offers permits the call, and no reason quotes a value', () =>
  fc.assert(
    fc.property(list, tool, given, (allow, name, args) => {
      const { verdict: first, reason } = decision({ allow }, name, { ...args, note: 'private words' });
      expect(reason).not.toContain('private words');
      if (first !== 'deny') return;
      const { tools } = parse(reason.split('add:  ')[1]);
      expect(verdict({ allow: [...allow, ...tools.allow] }, name, args)).toBe('allow');
    }),
  ));
