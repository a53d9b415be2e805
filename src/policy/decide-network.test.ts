import { describe, expect, test } from 'vitest';
import { BUILT_IN, policyOf } from '../../test/support/policies.ts';
import { parseEndpoint, parseHost } from '../core/hostname.ts';
import { decide } from './decide.ts';

const rules = (text) => policyOf(`network: [${text}]`);
const resolve = (policy, host, caller = {}) => decide(policy, { type: 'resolve', caller, host });
const connect = (policy, to, caller = {}) => decide(policy, { type: 'connect', caller, ...parseEndpoint(to, 443) });
const dial = (policy, to, address, caller = {}, own = []) =>
  decide(policy, { type: 'dial', caller, own, address: parseHost(address), ...parseEndpoint(to, 443) });
const setNetwork = (policy, caller) => decide(policy, { type: 'set-network', caller });
function request(policy, line, caller = {}, more = {}) {
  const [, method, to, target] = /^(\S+) ([^/]+)(.*)$/s.exec(line);
  const endpoint = parseEndpoint(to, 443);
  return decide(policy, {
    type: 'request',
    caller,
    ...endpoint,
    tls: endpoint.port !== 80,
    method,
    target,
    hasBody: false,
    ...more,
  });
}

const CODER = policyOf(
  `network:
    - { allow: api.example.com, methods: [GET], paths: ["/repos/acme/**"], credential: { secret: forge, as: bearer } }
    - { ask: api.example.com, methods: [POST], paths: ["/repos/acme/**"], credential: { secret: forge, as: bearer } }
    - { allow: wiki.internal, via: "10.0.0.7:8443" }`,
  'coder',
);

describe('hosts and ports', () => {
  test.each(['{}', 'network:', 'network: []'])('the policy %j denies everything', (text) => {
    const policy = policyOf(text);
    const decisions = [
      resolve(policy, 'a.test'),
      connect(policy, 'a.test'),
      request(policy, 'GET a.test/'),
      dial(policy, 'a.test', '8.8.8.8'),
    ];
    for (const { verdict } of decisions) expect(verdict).toBe('deny');
  });

  const policy = rules(`allow: a.test, allow: "*.b.test", deny: old.b.test, deny: "x.b.test:80", ask: "ask.b.test",
    allow: "db.test:5432", allow: "8.8.8.0/24:50-60", allow: "2606:4700::/32"`);
  test.each([
    ['allow', 'a.test a.test:80 y.z.b.test x.b.test db.test:5432 8.8.8.255:50 [2606:4700::1]'],
    ['ask', 'ask.b.test'],
    ['deny', 'a.test:8080 x.a.test xa.test a.test.evil.test b.test xb.test old.b.test x.b.test:80 db.test'],
    ['deny', '8.8.9.0:50 8.8.8.8:61 8.8.8.8 [2606:4701::1]'],
  ])('it is %s for %s', (verdict, all) => {
    for (const to of all.split(' ')) expect([to, connect(policy, to).verdict]).toEqual([to, verdict]);
  });

  test('a name resolves only if some port could be reached', () => {
    for (const host of ['db.test', 'x.b.test', 'ask.b.test']) expect(resolve(policy, host).verdict).toBe('allow');
    for (const host of ['old.b.test', 'b.test', 'secret.a.test']) expect(resolve(policy, host).verdict).toBe('deny');
  });

  test('a deny with no port covers all ports', () => {
    expect(connect(rules('allow: "*:*", deny: a.test'), 'a.test:9999').verdict).toBe('deny');
  });

  test('among many ports of one host, each keeps its rule', () => {
    const network = Array.from({ length: 100 }, (_, n) => ({ [n % 2 ? 'deny' : 'allow']: `a.test:${n + 1}` }));
    const many = policyOf({
      network: [...network, { allow: 'a.test:100' }, { allow: 'a.test:200', methods: ['GET'] }],
    });
    expect(connect(many, 'a.test:99')).toMatchObject({ verdict: 'allow', rule: 'network[98]' });
    expect(connect(many, 'a.test:100')).toMatchObject({ verdict: 'deny', rule: 'network[99]' });
    expect(connect(many, 'a.test:101').verdict).toBe('deny');
  });

  test('allowing a name does not allow its address', () => {
    expect(dial(policy, 'a.test', '1.1.1.1').verdict).toBe('allow');
    expect(connect(policy, '1.1.1.1').verdict).toBe('deny');
  });

  test.each(['A.test', 'a.test.', '0x7f.1', '::ffff:7f00:1', '*', ''])('the unparsed host %j is denied', (host) => {
    expect(decide(BUILT_IN.open, { type: 'connect', caller: {}, host, port: 443 }).verdict).toBe('deny');
  });

  test('unmatched: ask asks about what no rule settles, but not about private addresses', () => {
    const asking = policyOf('{ unmatched: ask, network: [deny: no.test] }');
    expect(connect(asking, 'a.test:22')).toMatchObject({ verdict: 'ask', inspect: 'if-http' });
    expect([resolve(asking, 'a.test'), request(asking, 'PUT a.test/')].map(({ verdict }) => verdict)).toEqual([
      'allow',
      'ask',
    ]);
    for (const denied of [
      resolve(asking, 'no.test'),
      connect(asking, '10.0.0.1'),
      dial(asking, 'a.test', '10.0.0.1'),
    ]) {
      expect(denied.verdict).toBe('deny');
    }
  });
});

describe('addresses', () => {
  const PRIVATE =
    `0.0.0.0 127.0.0.1 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 192.0.2.1 198.19.0.1 203.0.113.1 224.0.0.1
    255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::7f00:1 ::ffff:0:7f00:1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1::1
    2001:0:808:808::80ff:fffe fc00::1 fec0::1 ff02::1 2001:db8::1`.split(/\s+/);
  const SEALED = `169.254.169.254 168.63.129.16 100.100.100.200 fd00:ec2::254 fe80::1 ::ffff:169.254.169.254 ::a9fe:a9fe
    64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 2001:0:808:808::5601:5601`.split(/\s+/);
  const WIDE = rules('allow: a.test, allow: "*", allow: 0.0.0.0/0, allow: "::/0", allow: 8.0.0.0/6');

  test.each([...PRIVATE, ...SEALED])('%s beats names, wildcards and wide ranges', (address) => {
    expect(dial(WIDE, 'a.test', address).verdict).toBe('deny');
    expect(decide(WIDE, { type: 'connect', caller: {}, host: parseHost(address), port: 443 }).verdict).toBe('deny');
  });

  test.each(SEALED)('%s is opened by no range and no preset', (address) => {
    const policy = rules(
      'allow: preset:npm, allow: 100.64.0.0/10, allow: "::/3", allow: "8000::/1", allow: "2001::/23", allow: "2002::/16"',
    );
    expect(dial(policy, 'mirror.test', address)).toMatchObject({ verdict: 'deny', rule: 'reserved' });
  });

  test.each(['8.8.8.8', '172.32.0.1', '2606:4700::1', '64:ff9b::8.8.8.8'])('%s is public', (address) => {
    expect(dial(WIDE, 'a.test', address).verdict).toBe('allow');
  });

  test("this machine's own address opens only by a rule for just it", () => {
    for (const address of ['8.8.4.4', '64:ff9b::8.8.4.4'])
      expect(dial(WIDE, 'a.test', address, {}, ['8.8.4.4']).verdict).toBe('deny');
    expect(dial(rules('allow: a.test, allow: 8.8.4.4'), 'a.test', '8.8.4.4', {}, ['8.8.4.4']).verdict).toBe('allow');
  });

  test.each([
    ['allow: 10.0.0.0/8', 'allow'],
    ['allow: "10.0.0.5:443"', 'allow'],
    ['allow: "10.0.0.0/8:22"', 'deny'],
    ['allow: 10.0.0.0/8, deny: 10.0.0.5', 'deny'],
    ['allow: 10.0.0.0/8, ask: 10.0.0.5', 'deny'],
    ['{ allow: 10.0.0.5, methods: [GET] }', 'deny'],
    ['allow: 10.0.0.0/8, { deny: 10.0.0.5, paths: [/admin] }', 'deny'],
    ['{ allow: 10.0.0.5, via: "b.test:1" }', 'deny'],
  ])('with %s, a name that leads to 10.0.0.5 gets %s', (rule, verdict) => {
    expect(dial(rules(`allow: a.test, ${rule}`), 'a.test', '10.0.0.5').verdict).toBe(verdict);
  });

  test('a denied range applies to where a name leads, in any spelling', () => {
    const policy = rules('allow: a.test, deny: 8.8.8.0/24');
    for (const address of ['8.8.8.8', '::ffff:8.8.8.8', '64:ff9b::8.8.8.8']) {
      expect(dial(policy, 'a.test', address)).toMatchObject({ verdict: 'deny', rule: 'network[1]' });
    }
  });

  test('via comes with the connection and the request', () => {
    const via = { host: '10.0.0.7', port: 8443 };
    expect([connect(CODER, 'wiki.internal').via, request(CODER, 'GET wiki.internal/').via]).toEqual([via, via]);
  });
});

describe('inspection', () => {
  const GET_ONLY = '{ allow: a.test, methods: [GET] }';
  test.each([
    ['allow: a.test', 443, undefined],
    ['ask: a.test, allow: a.test', 443, 'if-http'],
    [GET_ONLY, 443, 'always'],
    [`${GET_ONLY}, allow: "a.test:443"`, 443, 'always'],
    [`${GET_ONLY}, allow: "*:*"`, 8443, 'always'],
    [`${GET_ONLY}, allow: "*.test:22"`, 22, 'always'],
    [`${GET_ONLY}, allow: "a.test:20-30"`, 22, 'always'],
    [`${GET_ONLY}, allow: "a.test:22"`, 22, undefined],
    ['allow: "a.test:8443", { deny: a.test, paths: [/admin] }', 8443, 'always'],
  ])('with %s, port %i is inspected: %s', (text, port, inspect) => {
    const decision = connect(rules(text), `a.test:${port}`);
    expect([decision.verdict === 'deny', decision.inspect]).toEqual([false, inspect]);
  });

  test.each([
    ['allow: a.test', 'WEBSOCKET', 'allow'],
    [GET_ONLY, 'WEBSOCKET', 'deny'],
    ['{ allow: a.test, methods: [WEBSOCKET] }', 'WEBSOCKET', 'allow'],
    ['allow: a.test, { deny: a.test, methods: [GET] }', 'WEBSOCKET', 'deny'],
    ['allow: a.test, { deny: a.test, methods: [GET] }', 'HEAD', 'deny'],
    ['allow: a.test, { ask: a.test, methods: [GET] }', 'WEBSOCKET', 'ask'],
    ['{ ask: a.test, methods: [GET] }', 'HEAD', 'ask'],
    ['allow: a.test, { deny: a.test, methods: [DELETE] }', 'delete', 'deny'],
    ['allow: a.test', 'CONNECT', 'deny'],
    ['{ allow: a.test, credential: { secret: s } }', 'TRACE', 'deny'],
  ])('with %s, %s gets %s', (text, method, verdict) =>
    expect(request(rules(text), `${method} a.test/`).verdict).toBe(verdict),
  );

  test('a credential comes only from a rule that matches the whole request, and only over TLS or to a pinned address', () => {
    const policy = rules(
      'allow: a.test, { allow: a.test, methods: [GET], paths: ["/in/**"], credential: { secret: s } }',
    );
    expect(request(policy, 'GET a.test/in/x')).toMatchObject({ rule: 'network[1]', credential: { secret: 's' } });
    for (const line of ['PUT a.test/in/x', 'GET a.test/out', 'GET a.test/IN/x', 'GET a.test/in%2fx']) {
      expect(request(policy, line)).toEqual(expect.not.objectContaining({ credential: expect.anything() }));
    }
    expect(request(policy, 'GET a.test:80/in/x').verdict).toBe('deny');
    const pinned = rules('{ allow: a.test, via: "10.0.0.1:80", credential: { secret: s } }');
    expect(request(pinned, 'GET a.test:80/').credential).toBeDefined();
  });
});

describe('paths', () => {
  const denying = rules('allow: a.test, { deny: a.test, paths: ["/admin/**", "/x/*/key"] }');
  const asking = rules('allow: a.test, { ask: a.test, paths: ["/admin/**", "/x/*/key"] }');
  test.each(
    String.raw`/admin /admin/ /ADMIN/x /%61dmin //admin /admin;a/x /;a/admin /admin%3ba /admin%2fx /%2fadmin /admin. /admin%20/x
    /admin%3f /admin%23 /admin#x /admin%00 /admin%09 /p/../admin /p/%2e%2E/admin /p/..;/admin /p%2f..%2fadmin /./admin /p/..%20/admin
    /p\..\admin /p/..%5cadmin /%2561dmin /%u0061dmin /p/%c0%ae%c0%ae/admin /%ef%bd%81dmin /p/%e2%80%a5/admin /adm%c4%b1n
    /x/a/key/ /x//key /x/a%2fb/key /x/a/key;v`.split(/\s+/),
  )('%s does not slip past a deny or an ask', (path) => {
    expect(request(denying, `GET a.test${path}`).verdict).toBe('deny');
    expect(request(asking, `GET a.test${path}`).verdict).not.toBe('allow');
  });

  test.each(['*', 'http://a.test/admin', `/${'a'.repeat(9000)}`])('an odd target is refused, case %#', (target) => {
    expect(request(denying, 'GET a.test/', {}, { target }).rule).toBe('ambiguous');
  });

  test.each([
    ['/**', '/ /@scope%2fname /a//b /a;b /100%25 /a?../%zz /caf%C3%A9 /a...b /.well-known/x', '/a/../b'],
    ['/npm/**', '/npm /npm/ /npm/@scope%2Fname /npm/a%2b1%7e', '/npmx /NPM/a /npm%2fa //npm/a /%6epm/a /npm;/a'],
    ['/users/*', '/users/a /users/a%20b /users/*', '/users /users/ /users/a/ /users/a/b /users/a%2fb /users/;a'],
    ['/*.txt', '/a.txt /.txt', '/a/b.txt /key;.txt /key%3f.txt /a.txt.bak'],
    ['/a/**/z', '/a/z /a/b/c/z', '/a/z/b /az'],
    ['/v1/*:get', '/v1/a:get', '/v1/a%3Aget'],
    ['/p/a%2Fb/**', '/p/a%2fb/issues', '/p/a/b/issues'],
    ['/café/%2A', '/caf%c3%a9/* /caf\xc3\xa9/%2a', '/caf%c3%a9/x /caf%e9/*'],
  ])('%s allows %s, and not %s', (pattern, allowed, denied) => {
    const policy = policyOf({ network: [{ allow: 'a.test', paths: [pattern] }] });
    const passing = `${allowed} ${denied}`
      .split(' ')
      .filter((path) => request(policy, `GET a.test${path}`).verdict === 'allow');
    expect(passing.join(' ')).toBe(allowed);
  });

  test('with no rule for paths, any path passes', () => {
    expect(request(rules('{ allow: a.test, methods: [GET] }'), 'GET a.test/a/../%zz\\').verdict).toBe('allow');
  });

  test('a pattern that would make a backtracking matcher hang is decided', () => {
    const policy = policyOf({
      network: [{ allow: 'a.test', paths: [`/${'*a'.repeat(30)}b`, `${'/**/a'.repeat(30)}/b`] }],
    });
    for (const path of [`/${'a'.repeat(4000)}`, '/a'.repeat(2000)])
      expect(request(policy, `GET a.test${path}`).rule).toBe('unmatched');
  });
});

describe('presets', () => {
  const policy = rules('allow: preset:npm, allow: preset:pip');
  test('only download', () => {
    expect(request(policy, 'GET mirror.test/npm/a')).toMatchObject({
      verdict: 'allow',
      downloadOnly: true,
      credential: { login: 'mirror' },
    });
    expect(request(policy, 'POST mirror.test/npm/-/audit', {}, { hasBody: true }).answer.status).toBe(501);
    expect(request(policy, 'GET pypi.test/a', {}, { hasBody: true }).verdict).toBe('deny');
    for (const line of ['PUT pypi.test/a', 'WEBSOCKET pypi.test/', 'GET mirror.test/other'])
      expect(request(policy, line).verdict).toBe('deny');
  });

  test("give way to the operator's own rule for the host", () => {
    const decision = request(rules('allow: preset:npm, allow: mirror.test'), 'POST mirror.test/npm/-/audit');
    expect([decision.verdict, decision.downloadOnly, decision.answer]).toEqual(['allow', undefined, undefined]);
  });

  test('reach a private mirror, which no wildcard or caller can then upload to', () => {
    const caller = { allowOut: ['preset:npm', 'mirror.test'] };
    for (const wide of [BUILT_IN.default, BUILT_IN.open, rules('allow: preset:npm, allow: "*"')]) {
      expect(dial(wide, 'mirror.test', '10.0.0.1', caller).verdict).toBe('allow');
      expect(request(wide, 'GET mirror.test/npm/a', caller).downloadOnly).toBe(true);
      expect(request(wide, 'PUT mirror.test/npm/a', caller).verdict).toBe('deny');
    }
    expect(dial(policy, 'pypi.test', '10.0.0.1').verdict).toBe('deny');
  });
});

describe("the caller's layer", () => {
  const { default: usual, open, strict } = BUILT_IN;
  const ceiling = policyOf(
    '{ callerMayAllow: ["*.b.test"], egressProxies: ["p.test:1080"], network: [{ allow: api.b.test, methods: [GET] }, deny: no.b.test, allow: 10.0.0.0/8] }',
  );
  const ALL = ['0.0.0.0/0'];

  test.each([
    [usual, { allowInternetAccess: true }, '', 'a.test'],
    [
      usual,
      { allowOut: ['A.test', 'db.test:5432', '8.8.8.8'] },
      'a.test a.test:80 db.test:5432 8.8.8.8:53',
      'a.test:22 db.test b.test',
    ],
    [usual, { allowOut: ALL }, 'a.test:22 8.8.8.8', '10.0.0.1'],
    [usual, { allowOut: ['10.0.0.0/8'] }, '', '10.0.0.1'],
    [open, { allowInternetAccess: false }, '', 'a.test 8.8.8.8'],
    [open, { denyOut: ALL, allowOut: ['a.test'] }, 'a.test', 'a.test:22 b.test [2606:4700::1]'],
    [open, { denyOut: ['8.8.0.0/16'], allowOut: ['8.8.8.8'] }, '8.8.8.8 a.test', '8.8.4.4'],
    [open, { denyOut: ['nonsense/'] }, '', 'a.test'],
    [strict, { allowOut: ['a.test', 'preset:npm'] }, '', 'a.test mirror.test'],
    [ceiling, { allowOut: ['*:*'] }, 'x.b.test', 'x.b.test:22 a.test no.b.test'],
    [rules('allow: preset:npm, allow: a.test'), { denyOut: ALL, allowOut: ['preset:npm'] }, 'mirror.test', 'a.test'],
  ])('it opens and closes hosts, case %#', (policy, caller, allowed, denied) => {
    const all = `${allowed} ${denied}`.trim().split(' ');
    expect(all.filter((to) => connect(policy, to, caller).verdict === 'allow').join(' ')).toBe(allowed);
  });

  test("it widens no host that the operator's rules match", () => {
    expect(request(ceiling, 'PUT api.b.test/', { allowOut: ['api.b.test'] }).verdict).toBe('deny');
  });

  test('its denyOut applies to where a name leads, unless its allowOut has the name or the address', () => {
    const verdict = (allowOut) => dial(open, 'a.test', '8.8.8.8', { denyOut: ['8.0.0.0/8'], allowOut }).verdict;
    expect([[], ['a.test'], ['8.8.8.8']].map(verdict)).toEqual(['deny', 'allow', 'allow']);
    expect(dial(usual, 'a.test', '10.0.0.1', { allowOut: ['a.test', '10.0.0.1'] }).verdict).toBe('deny');
  });

  test('its header rules grant nothing, and the exact name beats the longest wildcard, over TLS only', () => {
    const caller = { rules: { '*.b.test': [], '*.x.b.test': [], 'Y.x.b.test': [] } };
    const keys = ['y.x.b.test', 'z.x.b.test', 'x.b.test', 'b.test', 'x.b.test:80'].map(
      (to) => request(open, `GET ${to}/`, caller).callerRule,
    );
    expect(keys).toEqual(['Y.x.b.test', '*.x.b.test', '*.b.test', undefined, undefined]);
    expect(connect(open, 'x.b.test:8443', caller).inspect).toBe('always');
    expect(connect(usual, 'x.b.test:22', { ...caller, allowOut: ['x.b.test:22'] }).inspect).toBe('if-http');
    expect(connect(usual, 'x.b.test', caller).verdict).toBe('deny');
  });

  const headers = (set) => ({ rules: { 'a.test': [{ transform: { headers: set } }] } });
  test.each([
    [{ allowOut: ['a.test'] }, '"a.test" is beyond what policy "p" lets a caller allow: its ceiling is *.b.test'],
    [{ allowOut: ['x.b.test:22'] }, 'callerMayAllow: ["x.b.test:22"]'],
    [{ allowOut: ['preset:npm'] }, 'callerMayAllow: ["preset:npm"]'],
    [{ allowOut: ALL }, 'its ceiling'],
    [{ allowOut: ['no.b.test'] }, 'network[1] denies it'],
    [{ allowOut: ['api.b.test:22'] }, 'network[0] settles'],
    [{ allowOut: ['192.168.0.1'] }, 'private'],
    [{ allowOut: ['*.com'] }, 'anybody'],
    [{ allowOut: ['a\x1b[0m'] }, 'allowOut has "a\\u001b[0m"'],
    [{ denyOut: ['1.2.3.4/33'] }, 'denyOut has'],
    [{ denyOut: Array(1001).fill('1.1.1.1') }, 'may have 1000'],
    [{ egressProxy: { address: 'q.test:1080' } }, 'it names p.test:1080'],
    [{ egressProxy: { address: 'socks5://u:hidden@p.test:1080' } }, 'host:port'],
    [{ allowPublicTraffic: true }, 'previews: public'],
    [{ rules: { '*': [] } }, 'expected a name or *.name'],
    [{ rules: { 'a.test': [], 'A.test': [] } }, 'twice'],
    [headers({ HOST: 'hidden' }), 'routes or frames'],
    [headers({ 'Content-Length': 'hidden' }), 'routes or frames'],
    [headers({ 'X-HTTP-Method-Override': 'hidden' }), 'changes the method'],
    [headers({ x_method_override: 'hidden' }), 'changes the method'],
    [headers({ ':authority': 'hidden' }), 'not the name of a header'],
    [headers({ 'X-A': 'hidden\r\nHost: b' }), 'printable'],
  ])('it is refused, case %#', (caller, words) => {
    const { verdict, reason } = setNetwork(ceiling, caller);
    expect([verdict, reason]).toEqual(['deny', expect.stringContaining(words)]);
    expect(reason).not.toContain('hidden');
  });

  test.each([
    [ceiling, { allowOut: ['*.x.b.test', 'api.b.test', '10.1.1.1'], egressProxy: { address: 'P.test:1080' } }],
    [
      usual,
      {
        allowOut: ['a.test:22', '8.8.8.0/24', 'preset:npm', ...ALL],
        allowPublicTraffic: true,
        ...headers({ Authorization: 'x' }),
      },
    ],
    [open, { allowOut: ['a.test', 'preset:npm'] }],
    [strict, { denyOut: ALL, allowInternetAccess: true, allowPublicTraffic: false }],
  ])('it is accepted within the ceiling, case %#', (policy, caller) =>
    expect(setNetwork(policy, caller).verdict).toBe('allow'),
  );

  test('nothing passes by an egress proxy that the policy has stopped naming', () => {
    const caller = { egressProxy: { address: 'p.test:1080' } };
    expect(request(ceiling, 'GET api.b.test/', caller).verdict).toBe('allow');
    expect(connect(open, 'a.test', caller)).toMatchObject({ verdict: 'deny', rule: 'egressProxies' });
  });

  test.each([
    ['default', usual, [true, false, true, false]],
    ['open', open, [true, true, true, false]],
    ['strict', strict, [false, false, false, false]],
    ["a file's", ceiling, [true, false, false, false]],
  ])('previews under %s policy', (_, policy, expected) => {
    const cases = [[true], [false], [false, true], [false, false]];
    const passes = ([withToken, allowPublicTraffic]) =>
      decide(policy, { type: 'preview', port: 3000, withToken, caller: { allowPublicTraffic } }).verdict === 'allow';
    expect(cases.map(passes)).toEqual(expected);
  });
});

test('a denial says what is allowed and what to add, and never the query', () => {
  const suggestion = '- { allow: api.example.com, methods: [PUT], paths: ["/repos/acme/site/topics"] }';
  expect(request(CODER, 'PUT api.example.com/repos/acme/site/topics?token=x')).toEqual({
    verdict: 'deny',
    policy: 'coder',
    rule: 'unmatched',
    suggestion,
    reason:
      'PUT https://api.example.com/repos/acme/site/topics is denied by policy "coder": ' +
      `for this host it allows GET, and POST with approval. To permit it, add:  ${suggestion}`,
  });
});
