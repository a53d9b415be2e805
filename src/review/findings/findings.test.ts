import fc from 'fast-check';
import { expect, test } from 'vitest';
import { policyOf } from '../../../test/support/policies.ts';
import { settingOf, soundEvidence } from '../../../test/support/review.ts';
import { answersOf } from '../answers.ts';
import { hostFindings } from '../host.ts';
import { judge } from '../review.ts';
import { LAYERS } from '../shapes.ts';
import { findingsOf } from './findings.ts';

/** A host with nothing to note. */
const HOST = `
audit: { sink: { url: "https://sink.example.com" } }
webhooks: [{ url: "https://hook.example.com", secret: whsec_${'A'.repeat(32)} }]
volumes: { host: { out: { path: /srv/out, projects: [default], access: writable }, data: { path: /srv/data, projects: [default] } } }
`;
const TOKEN = 'credential: { identity: "https://api.example.com" }';

const under = (policy, rest = '') => settingOf(`${HOST}${rest}\npolicies: { p: { tier: gvisor, ${policy} } }`);
const named = (setting) =>
  LAYERS.flatMap((layer) => findingsOf(layer, setting)).map(({ severity, id }) => `${severity} ${id}`);

test.each([
  ['', []],
  ['network: [{ allow: api.example.com }, { allow: "*.example.com" }, { allow: 10.0.0.0/24 }]', []],
  ['network: [{ allow: "*", methods: [GET] }]', ['fail any-host']],
  ['network: [{ ask: "*" }, { ask: github.com }, { deny: 10.0.0.0/8 }]', []],
  [
    'network: [{ allow: 0.0.0.0/0 }, { allow: "fd00::/64" }]',
    ['fail wide-range:0.0.0.0/0', 'fail wide-range:fd00::/64'],
  ],
  ['network: [{ allow: "db.example.com:*" }]', ['note many-ports:db.example.com']],
  ['network: [{ allow: GitHub.com }, { allow: "github.com:22" }]', ['fail shared-host:github.com']],
  ['network: [{ allow: github.com, paths: ["/**"] }]', ['fail shared-host:github.com']],
  ['network: [{ allow: github.com, methods: [GET] }]', ['note shared-source:github.com']],
  ['network: [{ allow: github.com, paths: ["/acme/**"] }]', []],
  ['network: [{ allow: s3.eu-west-1.amazonaws.com }]', ['fail shared-host:s3.eu-west-1.amazonaws.com']],
  ['network: [{ allow: "*.windows.net" }]', ['fail shared-host:*.windows.net']],
  ['network: [{ allow: "*.slack.com" }, { deny: hooks.slack.com }]', []],
  [`network: [{ allow: api.example.com, ${TOKEN} }]`, ['fail unlimited-credential:api.example.com']],
  [`network: [{ allow: api.example.com, methods: [DELETE], ${TOKEN} }]`, ['fail unlimited-credential:api.example.com']],
  [`network: [{ allow: api.example.com, methods: [GET], ${TOKEN} }]`, ['note broad-credential:api.example.com']],
  [`network: [{ allow: api.example.com, methods: [PUT], paths: [/a], ${TOKEN} }]`, []],
  [`network: [{ ask: api.example.com, ${TOKEN} }]`, []],
  ['network: [{ ask: api.example.com, credential: { secret: forge } }]', ['note master-key-beside-data']],
  ['callerMayAllow: ["*"]', ['fail caller-any-host']],
  ['callerMayAllow: [0.0.0.0/0]', ['fail caller-any-host']],
  ['callerMayAllow: [github.com, "*.example.com"]', ['note caller-shared-host:github.com']],
  ['previews: public', ['fail public-previews']],
  ['deploy: allow', ['note deploys-unasked']],
  ['deploy: ask', []],
  ['unmatched: ask', ['note asks-for-anything']],
  ['volumes: [{ host: "*", access: writable }]', ['fail writable-host-directory:out']],
  ['volumes: [{ host: "*" }]', []],
  ['models: { allow: ["local/*"] }', ['fail no-budget']],
  ['models: { allow: ["local/*"], keys: caller }', ['note no-budget']],
  [
    'models: { allow: ["local/*"], budget: { usd: 0 }, providerTools: [urls, code_execution] }',
    ['fail provider-tool:urls'],
  ],
  ['tools: { allow: ["*", "tickets.*", tickets.search] }', ['fail any-tool:*', 'note any-tool:tickets.*']],
  ['limits: { lifetime: 30d, memory: 64GiB }', ['note long-lifetime', 'note memory-over-host']],
])('a policy with { %s } has the findings %j', (policy, findings) => {
  expect(named(under(policy))).toEqual(findings);
});

test('a wildcard over a public suffix never gets as far as a review', () => {
  expect(() => under('network: [{ allow: "*.github.io" }]')).toThrow('anybody can get a name under github.io');
});

test('on a fresh install only `open` fails, and `strict` is told what it still lacks', () => {
  const failing = (name) => named(settingOf('', name)).filter((finding) => finding.startsWith('fail'));
  expect(['default', 'strict', 'build', 'agent'].flatMap(failing)).toEqual([]);
  expect(failing('open')).toEqual(['fail any-host', 'fail public-previews']);
  expect(named(settingOf('', 'strict'))).toEqual(['note shared-kernel', 'note no-sink', 'note alerts-unheard']);
});

test("the default policy's open ceiling fails once it holds something of the operator's", () => {
  const setting = settingOf(`policies: { default: { network: [{ ask: api.example.com, ${TOKEN} }] } }`, 'default');
  expect(named(setting)).toEqual(expect.arrayContaining(['fail caller-any-host', 'note approvals-unheard']));
});

test('the config counts too: emulation, alerts that are off, and budgets of projects', () => {
  const microvm = (host) => named(settingOf(`${HOST}${host}\npolicies: { p: { tier: microvm } }`));
  expect([microvm(''), microvm('host: { emulateMicrovms: true }')]).toEqual([[], ['fail emulated']]);
  expect(named(under('', 'alerts: { limit: { enabled: false } }'))).toEqual(['note alert-off:limit']);
  expect(named({ ...under('models: { allow: ["local/*"] }'), unbudgeted: [] })).toEqual([]);
});

test("doctor's failures fail, and its warnings are notes", () => {
  const checks = [
    { id: 'a', ok: true },
    { id: 'runc', ok: true, warning: true },
    { id: 'disk', ok: false },
  ];
  const verdict = (some) => judge(under(''), soundEvidence(), hostFindings(some));
  expect(verdict(checks).layers[0].findings.map(({ id }) => id)).toEqual(['host:runc', 'host:disk']);
  expect([verdict(checks.slice(0, 2)).ok, verdict(checks).ok]).toEqual([true, false]);
});

test('an acceptance covers one finding of one policy, and never a check', () => {
  const verdict = (accept, evidence = soundEvidence()) =>
    judge(under('network: [{ allow: github.com }]', `review: { accept: [{ reason: why, ${accept} }] }`), evidence, []);
  expect(verdict('policy: p, finding: "Shared-Host:github.com"')).toMatchObject({ ok: true, unusedAcceptances: [] });
  expect(verdict('policy: open, finding: "shared-host:github.com"').ok).toBe(false);
  expect(verdict('policy: p, finding: shared-host')).toMatchObject({ ok: false, unusedAcceptances: ['shared-host'] });
  expect(verdict('policy: p, finding: "shared-host:github.com"', { ...soundEvidence(), canaryHeard: true }).ok).toBe(
    false,
  );
  expect(() => verdict('policy: nope, finding: any-host')).toThrow('review.accept.0.policy: expected one of');
  expect(() => settingOf('review: { accept: [{ policy: open, finding: any-host }] }')).toThrow('expected a reason');
});

test('the answers are of this policy, tier and config', () => {
  const said = (setting) => JSON.stringify(LAYERS.map((layer) => answersOf(layer, setting)));
  const own = said(
    under(
      'limits: { lifetime: 90m }, network: [{ ask: api.example.com, credential: { secret: forge } }], volumes: [{ host: out, access: writable }]',
      'alerts: { denials: { count: 7, freeze: true } }\napprovals: { timeout: 42s }',
    ),
  );
  const fresh = said(settingOf('', 'strict'));
  for (const fact of [
    'gVisor',
    '1h30m',
    'the secret forge',
    'api.example.com',
    'host directory',
    '7 denials',
    'frozen',
    '42s',
    'Your sink',
  ]) {
    expect([fact, own.includes(fact), fresh.includes(fact)]).toEqual([fact, true, false]);
  }
});

test('the order of rules changes no finding, and each has a fix and an id of its own', () => {
  const hosts = fc.constantFrom('"*"', 'github.com', '"*.github.com"', '10.0.0.0/8', '"a.example.com:*"', 'slack.com');
  const terms = fc.constantFrom('', ', methods: [GET]', ', paths: [/a]');
  const rule = fc
    .tuple(fc.constantFrom('allow', 'ask', 'deny'), hosts, terms)
    .map(([verdict, host, more]) => `{ ${verdict}: ${host}${more} }`);
  const bare = under('');
  fc.assert(
    fc.property(fc.array(rule, { maxLength: 6 }), (rules) => {
      const [one, other] = [rules, rules.toReversed()].map((list) => ({
        ...bare,
        policy: policyOf(`network: [${list}]`),
      }));
      expect(named(one).sort()).toEqual(named(other).sort());
      const findings = findingsOf('network', one);
      expect(new Set(findings.filter(({ fix }) => fix).map(({ id }) => id)).size).toBe(findings.length);
    }),
    { numRuns: 40 },
  );
});

test("this host's package registry is a shared host, unless a preset opens it", () => {
  const registries = 'registries: { npm: { url: "https://npm.example.com/" } }';
  expect(named(under('network: [{ allow: npm.example.com }]', registries))).toEqual([
    'fail shared-host:npm.example.com',
  ]);
  expect(named(under('network: [{ allow: "preset:npm" }]', registries)).join()).not.toContain('shared-');
});
