import { expect, test } from 'vitest';
import { BUILT_IN, load, PRESETS, policyOf } from '../../test/support/policies.ts';
import { GiB, MiB } from '../core/units.ts';
import { guestNeeds } from './guest-needs.ts';
import { DEFAULT_POLICY, NO_GRANTS, secretsNamedBy } from './policy.ts';
import { policySchema } from './schema.ts';

const refusedKeys = (written) => policySchema.safeParse(written).error?.issues.map(({ path }) => path.join('.'));

test.each([null, {}, { limits: null, filesystem: {}, network: null }])('the policy %j grants nothing', (written) => {
  expect(policyOf(written)).toEqual({ ...DEFAULT_POLICY, ...NO_GRANTS, name: 'p' });
});

test('each key that is written replaces that of the base', () => {
  const limits = { cpus: 0.5, memory: '48MiB', disk: '5GiB', processes: 16, lifetime: '1h' };
  expect(policyOf({ tier: 'Container', limits, filesystem: { root: 'ReadOnly', sudo: false } })).toEqual({
    ...NO_GRANTS,
    name: 'p',
    tier: 'container',
    retention: {},
    limits: { cpus: 0.5, memoryBytes: 48 * MiB, diskBytes: 5 * GiB, processes: 16, lifetimeMs: 3_600_000 },
    filesystem: { root: 'read-only', sudo: false },
  });
});

test.each([
  ['limits', 'cpus', [0, -1, 1025, '2', Number.NaN, null]],
  ['limits', 'memory', [512, '512', '47MiB', '9TiB', null]],
  ['limits', 'disk', ['15MiB', 'unlimited']],
  ['limits', 'processes', [15, 100.5, Infinity]],
  ['limits', 'lifetime', [60, '0s', '999ms']],
  ['filesystem', 'root', ['ro', true, null]],
  ['filesystem', 'sudo', ['false', 'no', 0, null]],
])('%s.%s cannot be any of %j', (section, key, values) => {
  for (const value of values) expect(refusedKeys({ [section]: { [key]: value } })).toContain(`${section}.${key}`);
});

test.each([['tier', 'firecracker']])('%s: %s cannot be enforced, and is refused', (key, value) =>
  expect(refusedKeys({ [key]: value })).toEqual([key]),
);

test.each(['models', 'tools', 'storage'])('%s grants nothing by a bare word or flag', (key) => {
  for (const value of ['all', true, 0]) expect(refusedKeys({ [key]: value })).toEqual([key]);
});

test('a redefined default keeps the grants that it leaves out, and lends none', () => {
  const { policies } = load('{ network: [allow: a.test], limits: { cpus: 1 } }', 'default');
  expect(policies.default).toMatchObject({ callerMayAllow: ['*:*'], callerMayPublish: true, callerPresets: PRESETS });
  expect(policies.strict).toMatchObject({ ...NO_GRANTS, previews: 'none', limits: { cpus: 1 } });
  expect(policyOf('{ callerMayAllow: [], previews: token, deploy: deny, volumes: [] }', 'default')).toEqual({
    ...DEFAULT_POLICY,
    ...NO_GRANTS,
  });
});

test('rules are normalised into plain data', () => {
  const policy = policyOf(`
    egressProxies: ["Proxy.Test:1080"]
    callerMayAllow: ["*.Example.org", preset:pip, "[2606:4700::/32]:443"]
    network:
      - allow: preset:npm
      - { allow: "Bücher.Test.", ports: [22, 8000-8100], via: "[FD00::0:1]:8443" }
      - { ask: "10.0.0.0/8:*", methods: [post], paths: ["/a/**"], credential: { identity: aud, as: Basic, user: me } }
      - { allow: "10.1.1.1/32:1", credential: { secret: forge }, methods: [GET] }
      - deny: "*.com"`);
  expect(JSON.parse(JSON.stringify(policy))).toEqual(policy);
  expect(policy).toMatchObject({
    egressProxies: ['proxy.test:1080'],
    callerMayAllow: ['*.example.org', '[2606:4700::/32]:443'],
    callerPresets: { pip: PRESETS.pip },
    network: [
      {
        label: 'network[1]',
        host: 'xn--bcher-kva.test',
        ports: [
          [22, 22],
          [8000, 8100],
        ],
        via: { host: 'fd00::1', port: 8443 },
      },
      {
        verdict: 'ask',
        ports: [[1, 65_535]],
        methods: ['POST'],
        credential: { audience: 'aud', as: 'basic', user: 'me' },
      },
      { host: '10.1.1.1', credential: { secret: 'forge', as: 'bearer' } },
      { verdict: 'deny', host: '*.com' },
      ...PRESETS.npm.rules,
    ],
  });
  expect(secretsNamedBy(policy)).toEqual(['forge']);
});

const A = 'credential: { secret: a }';
const B = 'credential: { secret: b }';

test.each([
  ['{}', 'just one of'],
  ['a.test', 'expected a mapping'],
  ['{ allow: }', 'expected a host'],
  ['{ allow: "" }', 'expected a name'],
  ['{ allow: [a.test] }', 'expected a host'],
  ['{ alow: a.test }', 'unknown key'],
  ['{ allow: a.test, deny: b.test }', 'just one of'],
  ['{ allow: "https://a.test" }', 'no scheme'],
  ['{ allow: a.test/path }', 'no path'],
  ['{ allow: "*a.test" }', 'only for the first labels'],
  ['{ allow: "a.*.test" }', 'only for the first labels'],
  ['{ allow: .a.test }', 'expected a name'],
  ['{ allow: "*.1.2.3.4" }', 'expected a name'],
  ['{ allow: 0x7f.1 }', 'expected a name'],
  ['{ allow: 2130706433 }', 'expected a name'],
  ['{ allow: "*.com" }', 'anybody can get a name'],
  ['{ ask: "*.co.uk" }', 'anybody can get a name'],
  ['{ allow: "*.github.io:443" }', 'anybody can get a name'],
  ['{ allow: "*.compute.amazonaws.com" }', 'anybody can get a name'],
  ['{ allow: 10.0.0.1/8 }', 'first address'],
  ['{ allow: 10.0.0.0/33 }', 'at most /32'],
  ['{ deny: "::ffff:10.0.0.0/104" }', 'as IPv4'],
  ['{ allow: "a.test:0" }', 'expected a port'],
  ['{ allow: "a.test:90-80" }', 'expected a port'],
  ['{ allow: a.test, ports: [65536] }', 'expected a port'],
  ['{ allow: "a.test:22", ports: [23] }', 'one place'],
  ['{ allow: a.test, ports: [] }', 'empty list'],
  ['{ allow: a.test, methods: }', 'empty list'],
  ['{ allow: a.test, paths: [] }', 'empty list'],
  ['{ allow: a.test, methods: GET }', 'expected a list'],
  ['{ allow: a.test, methods: ["*"] }', 'expected a method'],
  ['{ allow: a.test, methods: [connect] }', 'never passes'],
  ['{ allow: a.test, paths: [a] }', 'start with /'],
  ['{ deny: a.test, paths: ["/a?b=1"] }', 'has a query'],
  ['{ deny: a.test, paths: ["/a/../b"] }', '.. segment'],
  ['{ deny: a.test, paths: ["/a**"] }', 'whole segment'],
  ['{ allow: 169.254.169.254 }', 'only a rule with "via"'],
  ['{ allow: a.test, via: b.test }', 'a host and a port'],
  ['{ deny: a.test, via: "b.test:1" }', 'sends nothing'],
  [`{ deny: a.test, ${A} }`, 'sends nothing'],
  [`{ allow: "*", ${A} }`, 'strangers'],
  [`{ allow: 0.0.0.0/0, ${A} }`, 'strangers'],
  ['{ allow: a.test, credential: }', 'either secret or identity'],
  ['{ allow: a.test, credential: { secret: a, identity: b } }', 'either secret or identity'],
  ['{ allow: a.test, credential: { secret: a, user: me } }', 'no meaning'],
  ['{ allow: a.test, credential: { secret: a, as: header } }', 'needs the key header'],
  ['{ allow: a.test, credential: { secret: a, as: header, header: HOST } }', 'routes or frames'],
  ['{ allow: a.test, credential: { secret: a, as: header, header: Transfer_Encoding } }', 'routes or frames'],
  ['{ allow: a.test, credential: { secret: a, as: header, header: X, prefix: "a\\r\\nb" } }', 'printable'],
  ['{ allow: "preset:cargo" }', 'expected one of preset:npm'],
  ['{ allow: "preset:apt" }', 'cannot be used'],
  ['{ deny: "preset:npm" }', 'only be allowed'],
  ['{ allow: "preset:npm", methods: [PUT] }', 'no other keys'],
  [`{ allow: a.test, ${A} }, { ask: a.test, ${B} }`, 'another credential'],
  [`{ allow: x.a.test, paths: [/p], ${A} }, { allow: "*.a.test", ${B} }`, 'another credential'],
  [`{ allow: a.test, paths: ["/a*/c"], ${A} }, { allow: a.test, paths: ["/**/*b/*"], ${B} }`, 'another credential'],
  ['{ allow: 10.0.0.0/8, via: "a.test:1" }, { allow: "10.0.0.1:80", via: "a.test:2" }', 'another via'],
])('the rule %s is refused: %s', (rule, problem) => {
  expect(load(`network: [${rule}]`).problems).toEqual([expect.stringContaining(problem)]);
});

test.each([
  '{ allow: "*.internal" }, { allow: "*.example.co.uk" }',
  `{ allow: "*.a.test" }, { allow: x.a.test, ${A} }`,
  `{ allow: a.test, ${A} }, { allow: "*.a.test", ${B} }, { allow: "a.test:8443", ${B} }`,
  `{ allow: a.test, methods: [GET], ${A} }, { allow: a.test, methods: [PUT], ${B} }`,
  `{ allow: a.test, paths: ["/a/**", "/*.js"], ${A} }, { allow: a.test, paths: ["/b/**", "/*.css"], ${B} }`,
  '{ allow: 169.254.169.254, via: "127.0.0.1:8000" }',
])('the rules %s load', (rules) => expect(load(`network: [${rules}]`).problems).toEqual([]));

test.each(['10.0.0.0/8', '*.com', 'a b'])('a ceiling cannot hold %s', (entry) => {
  expect(refusedKeys({ callerMayAllow: [entry] })).toEqual(['callerMayAllow.0']);
});

test('10,000 credentials on one host load, unless every pair must be compared', () => {
  const network = (path) =>
    Array.from({ length: 10_000 }, (_, n) => ({ allow: 'a.test', paths: [path(n)], credential: { secret: `s${n}` } }));
  expect(load({ network: network((n) => `/repos/${n}/**`) }).problems).toEqual([]);
  expect(load({ network: network((n) => `/**/${n}`) }).problems).toEqual([expect.stringContaining('too many rules')]);
});

test('a guest gets the settings of its presets, and the CA only if TLS may be opened', () => {
  const nothing = { env: {}, files: {}, trustGate: false };
  expect(guestNeeds(BUILT_IN.open, {})).toEqual(nothing);
  expect(guestNeeds(BUILT_IN.strict, { allowOut: ['preset:npm'] })).toEqual(nothing);
  expect(guestNeeds(BUILT_IN.default, { allowOut: ['preset:npm'] })).toEqual({
    ...PRESETS.npm.clients,
    trustGate: true,
  });
  expect(guestNeeds(policyOf('network: [allow: preset:pip]'), {})).toEqual({ ...PRESETS.pip.clients, trustGate: true });
  expect(guestNeeds(BUILT_IN.open, { rules: { 'a.test': [] } }).trustGate).toBe(true);
  for (const text of ['unmatched: ask', 'network: [ask: a.test]'])
    expect(guestNeeds(policyOf(text), {}).trustGate).toBe(true);
});
