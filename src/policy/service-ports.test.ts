import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BUILT_IN, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';

const CONTROLLING_PORTS = [5900, 6080, 9222, 49_999];
const anyPolicy = fc.constantFrom(
  ...Object.values(BUILT_IN),
  ...['none', 'token', 'public'].map((previews) => policyOf({ previews })),
);
const anyCaller = fc.record({ allowPublicTraffic: fc.boolean() }, { requiredKeys: [] });
const allows = (policy, action) => decide(policy, { type: 'preview', ...action }).verdict === 'allow';

test('no policy and no caller makes a port that controls the sandbox public', () => {
  const port = fc.constantFrom(...CONTROLLING_PORTS, undefined, Number.NaN, '6080');
  fc.assert(
    fc.property(
      anyPolicy,
      anyCaller,
      port,
      (policy, caller, port) => !allows(policy, { caller, port, withToken: false }),
    ),
    { numRuns: 500 },
  );
});

test('with the token such a port is like any other, and its neighbours always are', () => {
  const near = fc.tuple(fc.constantFrom(...CONTROLLING_PORTS), fc.constantFrom(-1, 0, 1));
  fc.assert(
    fc.property(anyPolicy, anyCaller, near, fc.boolean(), (policy, caller, [port, offset], hasToken) => {
      const action = { caller, withToken: hasToken || offset === 0 };
      expect(allows(policy, { ...action, port: port + offset })).toBe(allows(policy, { ...action, port: 3000 }));
    }),
  );
});
