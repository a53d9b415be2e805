import { BlockList } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { load, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';
import { formatDestination, parseDestination } from './destination.ts';
import { Draft } from './draft.ts';
import { HostIndex } from './host-index.ts';
import { PathIndex } from './path-index.ts';
import { readTarget } from './path-readings.ts';

const RUNS = { numRuns: 400 };
const of = (words) => fc.constantFrom(...words.split(' '));
const some = (item, maxLength, minLength = 0) => fc.array(item, { minLength, maxLength });
const sometimes = (item) => fc.oneof(fc.constant(undefined), item);
const defined = (record) => fc.record(record).map((value) => JSON.parse(JSON.stringify(value)));
const pathOf = (segments, most) => some(of(segments), most, 1).map((parts) => `/${parts.join('/')}`);

const HOSTS = 'a.test x.a.test y.x.a.test mirror.test 8.8.8.8 10.0.0.1 2606:4700::1'.split(' ');
const PORTS = [22, 80, 443];
const hostPattern = of(
  '* *.test *.a.test a.test x.a.test mirror.test 8.8.8.8 8.0.0.0/8 10.0.0.0/8 0.0.0.0/0 [2606::/16]',
);
const destination = fc
  .tuple(hostPattern, fc.constantFrom('', '', ':22', ':443', ':1-100', ':*'))
  .map((parts) => parts.join(''));
const pathPattern = pathOf('a b npm * ** a* *b *a*', 3);
const method = of('GET HEAD POST WEBSOCKET');
const ruleOf = (verdict) =>
  defined({
    [verdict]: destination,
    methods: sometimes(some(method, 2, 1)),
    paths: sometimes(sometimes(some(pathPattern, 2, 1))),
  });
const anyRule = fc.oneof(
  ...['allow', 'allow', 'ask', 'deny'].map(ruleOf),
  defined({ allow: of('a.test *.a.test'), paths: some(pathPattern, 1, 1), credential: fc.constant({ secret: 's' }) }),
  fc.constantFrom({ allow: 'preset:npm' }, { allow: 'x.a.test', via: '10.0.0.9:1' }),
);
const anyPolicy = fc.record({
  network: some(anyRule, 6),
  unmatched: of('deny deny ask'),
  callerMayAllow: some(of('*:* *.a.test mirror.test 8.0.0.0/8 preset:npm'), 2),
});
const anyCaller = defined({
  allowOut: some(fc.oneof(destination, of('preset:npm')), 3),
  denyOut: sometimes(some(of('0.0.0.0/0 8.0.0.0/8'), 1)),
});
const anyRequest = fc.record({ method, target: pathOf('a b ab A npm .. a;b a%2fb ', 3) });

const RANK = { deny: 0, ask: 1, allow: 2 };

/** What the gate makes of the decisions for each host and port: how far a request, other bytes and a lookup get. */
function outcomes(policy, caller, request) {
  return HOSTS.flatMap((host) =>
    PORTS.map((port) => {
      const ask = (action) => decide(policy, { caller, host, port, ...action });
      const connection = ask({ type: 'connect' });
      const isRead = connection.inspect !== undefined;
      const http = isRead ? ask({ type: 'request', tls: true, hasBody: false, ...request }) : connection;
      const addresses = /test$/.test(host) ? ['8.8.8.8', '10.0.0.1'] : [host, host];
      const dials = addresses.map((address) => RANK[ask({ type: 'dial', address, own: [] }).verdict]);
      const raw = connection.inspect === 'always' ? 0 : RANK[connection.verdict];
      const { credential, via, downloadOnly } = http;
      const ranks = [RANK[http.verdict], raw, RANK[ask({ type: 'resolve' }).verdict], ...dials];
      return { host, port, ranks, terms: { credential, via, downloadOnly, inspect: connection.inspect } };
    }),
  );
}

const gains = (before, after) =>
  after.filter(({ ranks }, at) => ranks.some((rank, which) => rank > before[at].ranks[which]));

test('adding a deny never allows more', () => {
  fc.assert(
    fc.property(anyPolicy, ruleOf('deny'), anyCaller, anyRequest, (written, deny, caller, request) => {
      const tighter = policyOf({ ...written, network: [...written.network, deny] });
      expect(gains(outcomes(policyOf(written), caller, request), outcomes(tighter, caller, request))).toEqual([]);
    }),
    RUNS,
  );
});

test('the order of rules never matters', () => {
  const shuffled = anyPolicy.chain((written) =>
    fc.tuple(fc.constant(written), fc.shuffledSubarray(written.network, { minLength: written.network.length })),
  );
  fc.assert(
    fc.property(shuffled, anyCaller, anyRequest, ([written, network], caller, request) => {
      expect(outcomes(policyOf({ ...written, network }), caller, request)).toEqual(
        outcomes(policyOf(written), caller, request),
      );
    }),
    RUNS,
  );
});

test("a caller's layer never passes the ceiling", () => {
  fc.assert(
    fc.property(anyPolicy, anyCaller, anyRequest, (written, caller, request) => {
      const policy = policyOf(written);
      const after = outcomes(policy, caller, request);
      for (const { host, port, terms, ranks } of gains(outcomes(policy, {}, request), after)) {
        if (host === 'mirror.test' && policy.callerPresets.npm && caller.allowOut.includes('preset:npm')) continue;
        expect(policy.network.filter((rule) => holds(rule.host, host) && host !== '10.0.0.1')).toEqual([]);
        expect(written.callerMayAllow.some((entry) => holds(entry.replace(':*', ''), host))).toBe(true);
        expect([host === '10.0.0.1', terms.credential, terms.via]).toEqual([false, undefined, undefined]);
        if (!/test$/.test(host) || ranks[4] === 0) continue;
        expect(decide(policy, { type: 'connect', caller: {}, host: '10.0.0.1', port }).verdict).toBe('allow');
      }
    }),
    RUNS,
  );
});

function holds(pattern, host) {
  if (pattern.startsWith('*')) return host.endsWith(pattern.slice(1));
  if (!pattern.includes('/')) return pattern === host;
  const family = (address) => (address.includes(':') ? 'ipv6' : 'ipv4');
  const [address, length] = pattern.split('/');
  const list = new BlockList();
  list.addSubnet(address, Number(length), family(address));
  return family(address) === family(host) && list.check(host, family(host));
}

test('the index of hosts finds what a plain search does', () => {
  const name = some(of('a b name 4'), 3).map((labels) => [...labels, 'test'].join('.'));
  const dotted = (value) => [24, 16, 8, 0].map((shift) => (value >>> shift) & 255).join('.');
  const number = fc.nat(15).map((bits) => (bits << 28) | bits);
  const range = fc
    .tuple(number, fc.integer({ min: 1, max: 31 }))
    .map(([value, length]) => `${dotted(value & (-1 << (32 - length)))}/${length}`);
  const host = fc.oneof(name, number.map(dotted), of('2606:4700::1 ::1'));
  const pattern = fc.oneof(
    host,
    range,
    name.map((text) => `*.${text}`),
    of('* ::/0 0.0.0.0/0 2606::/16'),
  );
  fc.assert(
    fc.property(fc.uniqueArray(pattern, { maxLength: 30, size: 'max' }), host, (patterns, wanted) => {
      const index = new HostIndex();
      for (const each of patterns) index.at(each, () => each);
      expect(index.covering(wanted).sort()).toEqual(patterns.filter((each) => holds(each, wanted)).sort());
    }),
    RUNS,
  );
});

test('the index of paths finds what a regular expression does, and sees patterns that share a path', () => {
  const matches = (pattern, path) =>
    new RegExp(`^${pattern.replace(/\/\*\*|\*/g, (star) => (star === '*' ? '[^/]*' : '(/[^/]+)*'))}$`).test(path);
  fc.assert(
    fc.property(fc.uniqueArray(pathPattern, { maxLength: 12 }), pathOf('a b ab ba bab', 4), (patterns, path) => {
      const index = new PathIndex();
      for (const pattern of patterns) index.add(pattern, pattern, { surely: true, possibly: true });
      const expected = patterns.filter((pattern) => matches(pattern, path)).sort();
      expect([index.surely([path]).sort(), index.possibly([path]).sort()]).toEqual([expected, expected]);
      for (const pattern of expected)
        expect(index.overlapping(pattern, { steps: 0 })).toEqual(expect.arrayContaining(expected));
    }),
    { numRuns: 1500 },
  );
});

const oddTarget = some(
  fc.oneof(
    of('/ / / in in . .. %2e %2f %2F %25 %5c \\ ; ? # * " % %00 %20 %69n \xc3\xa9 \xff \x1b \n'),
    fc.string({ maxLength: 2 }),
  ),
  8,
).map((parts) => `/${parts.join('')}`);
const get = (target) => ({
  type: 'request',
  caller: {},
  host: 'a.test',
  port: 443,
  tls: true,
  method: 'GET',
  target,
  hasBody: false,
});

test('a path that is allowed stays inside its prefix, as URLs and file systems read it', () => {
  const policy = policyOf('network: [{ allow: a.test, paths: ["/in/**"] }]');
  fc.assert(
    fc.property(oddTarget, (rest) => {
      if (decide(policy, get(`/in${rest}`)).verdict !== 'allow') return;
      const { pathname } = new URL(`http://a.test/in${rest}`);
      for (const path of [pathname, new URL(`http://a.test${decodeURIComponent(pathname)}`).pathname])
        expect(path).toMatch(/^\/in\//);
    }),
    { numRuns: 3000 },
  );
});

test('a denial is printable, and the rule that it suggests loads and lifts it', () => {
  const other = { allow: 'a.test', methods: ['PUT'] };
  const policy = policyOf({ network: [other] });
  fc.assert(
    fc.property(oddTarget, (target) => {
      const { reason, suggestion } = decide(policy, get(target));
      expect(reason).toMatch(/^[ -~]+$/);
      expect(suggestion === undefined).toBe('problem' in readTarget(target));
      if (suggestion)
        expect(decide(policyOf({ network: [other, ...parse(suggestion)] }), get(target)).verdict).toBe('allow');
    }),
    { numRuns: 1500 },
  );
});

test('a draft loads, whatever paths were seen, and allows them', () => {
  const decision = { verdict: 'allow', rule: 'network[0]', reason: '' };
  fc.assert(
    fc.property(fc.array(fc.oneof(pathOf('a b c d', 4), oddTarget), { maxLength: 40, size: 'max' }), (targets) => {
      const draft = new Draft();
      for (const path of targets)
        draft.add(true, { decision, host: 'a.test', port: 443, method: 'GET', path: path.split('?')[0] });
      const policy = policyOf(parse(draft.toYaml()).policies.suggested);
      for (const target of targets) expect(decide(policy, get(target)).verdict).toBe('allow');
    }),
    RUNS,
  );
});

test('any text is a destination with one spelling, or is refused with a reason', () => {
  const text = some(of('* . a test 10 0 0.0.0 / 8 : :: [ ] - 443 ü % preset'), 7).map((parts) => parts.join(''));
  fc.assert(
    fc.property(fc.oneof(text, destination), (written) => {
      const parsed = parseDestination(written);
      if (parsed.problem) expect(load({ network: [{ deny: written }] }).problems).toHaveLength(1);
      else expect(parseDestination(formatDestination(parsed))).toEqual(parsed);
    }),
    { numRuns: 2000 },
  );
});
