import { expect, test } from 'vitest';
import { parseConfig } from '../config/load.ts';
import { chooseBuildTerms } from './build-policy.ts';

const PRESETS = ['preset:apt', 'preset:npm', 'preset:pip'];
const POLICIES = 'policies:\n  closed: {}\n  npm-only: { callerMayAllow: ["preset:npm"] }\n';

function termsOf(policies, wish = {}, text = POLICIES) {
  const caller = { policies, defaultPolicy: policies[0] === '*' ? null : policies[0] };
  return chooseBuildTerms(parseConfig(text, 'stockade.yaml'), { defaultPolicy: null }, caller, wish);
}

test.each([
  [['*'], 'build', []],
  [['strict', 'build'], 'build', []],
  [['default', 'strict'], 'default', PRESETS],
  [['closed', 'default'], 'default', PRESETS],
  [['npm-only'], 'npm-only', ['preset:npm']],
  [['closed'], 'closed', []],
  [['closed', 'open'], 'closed', []],
])('a key with %j builds under %s, plus %j', (policies, name, allowOut) => {
  expect(termsOf(policies)).toMatchObject({ policy: { name }, allowOut });
});

test.each([
  [['strict'], {}, 'which policy "strict" does not allow. An admin can make a key that may build'],
  [['*'], { policy: 'strict' }, 'which policy "strict" does not allow'],
  [['closed'], { policy: 'build' }, 'may not use the policy "build"'],
  [['closed'], { allowOut: ['site.test'] }, 'beyond what policy "closed" lets a caller allow'],
  [['*'], { allowOut: ['10.0.0.7'] }, 'private or reserved'],
])('a key with %j may not build with %j', (policies, wish, message) => {
  expect(() => termsOf(policies, wish)).toThrow(message);
});

test('the built-in policy has the presets and nothing else, and takes its ceiling and denials from the default', () => {
  const labels = termsOf(['*']).policy.network.map(({ label }) => label);
  expect([...new Set(labels)].sort()).toEqual(PRESETS);
  const text = 'policies:\n  default: { callerMayAllow: ["*.site.test"], network: [deny: no.site.test] }';
  const allow = (entry) => () => termsOf(['*'], { allowOut: [entry] }, text);
  expect(allow('ok.site.test')().allowOut).toEqual(['ok.site.test']);
  expect(allow('no.site.test')).toThrow('denies it');
  expect(allow('other.test')).toThrow('its ceiling');
});

test('an operator can replace the policy, or name another', () => {
  const replaced = termsOf(['*'], {}, 'policies:\n  build: { network: [allow: git.test] }').policy;
  expect(replaced.network.map(({ host }) => host)).toEqual(['git.test']);
  expect(termsOf(['*'], {}, `${POLICIES}build: { policy: closed }`).policy.name).toBe('closed');
  expect(() => termsOf(['*'], {}, 'build: { policy: nope }')).toThrow('build.policy: expected one of');
});
