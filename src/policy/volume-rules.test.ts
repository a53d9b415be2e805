import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BUILT_IN, load, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';

const mount = (name, more) => ({ type: 'mount', name, host: false, writable: false, ...more });
const allows = (policy, action) => decide(policy, action).verdict === 'allow';

const names = fc.stringMatching(/^[ab_-]{1,6}$/);
const patterns = fc.stringMatching(/^[ab*-]{1,5}$/);
const actions = fc.record({ type: fc.constant('mount'), name: names, host: fc.boolean(), writable: fc.boolean() });
const rules = fc.array(
  fc
    .tuple(fc.constantFrom('allow', 'host'), patterns, fc.constantFrom('read-only', 'writable', undefined))
    .map(([key, pattern, access]) => ({ [key]: pattern, access })),
  { maxLength: 4 },
);

test("default and open allow the project's volumes and no host directory, and strict allows nothing", () => {
  const verdicts = (policy) =>
    [{ writable: true }, {}, { host: true }].map((more) => allows(policy, mount('data', more)));
  expect(verdicts(BUILT_IN.default)).toEqual([true, true, false]);
  expect(verdicts(BUILT_IN.open)).toEqual([true, true, false]);
  expect(verdicts(BUILT_IN.strict)).toEqual([false, false, false]);
});

test.each(['{}', 'volumes:', 'volumes: []'])('a policy of %j allows no volume', (text) => {
  expect(allows(policyOf(text), mount('data'))).toBe(false);
});

test('an empty list takes volumes from the default policy too', () => {
  expect(allows(policyOf('volumes:', 'default'), mount('data'))).toBe(false);
});

test('a rule is read-only unless it says otherwise, and the denial says so', () => {
  const policy = policyOf('volumes: [{ allow: data }, { host: models, access: ReadOnly }]');
  expect(decide(policy, mount('models', { host: true }))).toMatchObject({ verdict: 'allow', rule: 'volumes[1]' });
  expect(decide(policy, mount('data', { writable: true })).reason).toBe(
    'Policy "p" allows the volume "data" only read-only. To permit it, add under volumes:  - { allow: "data", access: writable }',
  );
});

test('rules mean what the same patterns mean as regular expressions, in any order', () => {
  fc.assert(
    fc.property(rules, actions, (volumes, action) => {
      const expected = volumes.some((rule) => {
        const pattern = action.host ? rule.host : rule.allow;
        const fits = pattern !== undefined && new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(action.name);
        return fits && (rule.access === 'writable' || !action.writable);
      });
      expect(allows(policyOf({ volumes }), action)).toBe(expected);
      expect(allows(policyOf({ volumes: volumes.toReversed() }), action)).toBe(expected);
    }),
    { numRuns: 1000 },
  );
});

test('the line that a denial shows allows just what was denied', () => {
  const anyNames = fc.oneof(names, fc.constantFrom('123', 'true', 'null', '-', '1e3'));
  fc.assert(
    fc.property(actions, anyNames, (drawn, name) => {
      const action = { ...drawn, name };
      const line = decide(BUILT_IN.strict, action).reason.split('volumes:  ')[1];
      const policy = policyOf(`volumes:\n  ${line}`);
      expect(allows(policy, action)).toBe(true);
      expect(allows(policy, { ...action, writable: true })).toBe(action.writable);
      expect(allows(policy, { ...action, host: !action.host })).toBe(false);
      expect(allows(policy, { ...action, name: `${name}a` })).toBe(false);
    }),
  );
});

test('a pattern of many stars is decided at once', () => {
  expect(allows(policyOf({ volumes: [{ allow: `${'*a'.repeat(63)}*b` }] }), mount('a'.repeat(128)))).toBe(false);
});

test.each([
  ['volumes: data', 'expected a list'],
  ['volumes: [data]', 'expected a mapping with the keys allow, host, access'],
  ['volumes: [{ access: writable }]', 'expected either "allow"'],
  ['volumes: [{ allow: a, host: b }]', 'expected either "allow"'],
  ['volumes: [{ host: /srv/data }]', 'expected the name of a volume'],
  ['volumes: [{ allow: a, access: rw }]', 'expected read-only or writable'],
  ['volumes: [{ allow: a, writable: true }]', 'unknown key'],
])('%s is refused', (text, message) => {
  expect(load(text).problems.join()).toContain(message);
});
