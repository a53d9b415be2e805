// biome-ignore-all lint/suspicious/noTemplateCurlyInString: npm's settings name variables so
import { execFileSync } from 'node:child_process';
import { relative } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fakeHost } from '../../../test/support/fake-host.ts';
import { decide } from '../../policy/decide.ts';
import { DEFAULT_POLICY } from '../../policy/policy.ts';
import { BASE_RECIPE } from '../../setup/base-recipe.ts';
import { hostView, hostWithoutFiles } from '../host-view.ts';
import { parseConfig } from '../load.ts';
import { findPresets } from './presets.ts';
import { registriesSection } from './section.ts';

const base64 = (text) => Buffer.from(text).toString('base64');
const find = (files, env, settings) => findPresets(registriesSection.parse(settings), fakeHost(files, env));

/** Each source of a preset, with the login that the decider gives to a download from it. */
function sources(name, ...host) {
  const { presets, logins, registries } = find(...host);
  const policy = { ...DEFAULT_POLICY, network: presets[name].rules };
  return registries[name].sources.map(({ url }) => {
    const { hostname, port, pathname, protocol } = new URL(url);
    const tls = protocol === 'https:';
    const where = { host: hostname, port: Number(port) || (tls ? 443 : 80), tls, target: `${pathname}@a%2fb` };
    const { verdict, credential } = decide(policy, {
      type: 'request',
      caller: {},
      method: 'GET',
      hasBody: false,
      ...where,
    });
    expect(verdict).toBe('allow');
    return credential ? `${url} ${credential.as} ${logins[credential.login].sensitive}` : url;
  });
}

test('a host with no settings gets the public registries', () => {
  expect(['npm', 'pip', 'apt'].flatMap((name) => sources(name))).toEqual([
    'https://registry.npmjs.org/',
    'https://pypi.org/simple/',
    'https://files.pythonhosted.org/packages/',
    'http://deb.debian.org/debian/',
    'http://deb.debian.org/debian-security/',
  ]);
});

const A = 'registry=https://a.test/npm';
const AT_A = 'https://a.test/npm/';
const PUBLIC_NPM = 'https://registry.npmjs.org/';

test.each([
  ["Node's global file", { '/opt/node/etc/npmrc': A }, {}, [AT_A]],
  ["the user's file over the global one", { '/etc/npmrc': 'registry=https://b.test', '~/.npmrc': A }, {}, [AT_A]],
  ['a variable over both', { '~/.npmrc': A }, { NPM_CONFIG_REGISTRY: 'http://b.test:81' }, ['http://b.test:81/']],
  ['a file that a variable names', { '/x/rc': A }, { npm_config_userconfig: '/x/rc' }, [AT_A]],
  ['a BOM, CRLF, quotes and comments', { '~/.npmrc': `\ufeffregistry = "${AT_A}"\r\n\r\n;registry=x\r\n` }, {}, [AT_A]],
  ['what npx passes on', {}, { npm_execpath: '/npm', npm_config_registry: AT_A }, [PUBLIC_NPM]],
  ['a token', { '~/.npmrc': `${A}\n//a.test/:_authToken=\${T} # mine` }, { T: 't$&' }, [`${AT_A} bearer t$&`]],
  ['a token whose variable is unset', { '~/.npmrc': `${A}\n//a.test/:_authToken=\${T}` }, {}, [AT_A]],
  ['tokens of others', { '~/.npmrc': `${A}\n//a.test/n:_authToken=t\n//a.test:81/:_authToken=t` }, {}, [AT_A]],
  ['_auth', { '~/.npmrc': `${A}\n//a.test/npm:_auth=${base64('u:p')}` }, {}, [`${AT_A} basic u:p`]],
  ['a bare _auth', { '~/.npmrc': `${A}\n_auth=${base64('u:p')}` }, {}, [`${AT_A} basic u:p`]],
  ['a bare _auth and no registry', { '~/.npmrc': `_auth=${base64('u:p')}` }, {}, [PUBLIC_NPM]],
  [
    'a scope with a password',
    { '~/.npmrc': `@acme:${A}\n//a.test/npm/:username=u\n//a.test/npm/:_password="${base64('p')}"` },
    {},
    [PUBLIC_NPM, `${AT_A} basic u:p`],
  ],
  [
    'a registry inside another, each with its token',
    { '~/.npmrc': `${A}\n@b:${A}/b\n//a.test/npm/:_authToken=outer\n//a.test/npm/b/:_authToken=inner` },
    {},
    [`${AT_A} bearer outer`, `${AT_A}b/ bearer inner`],
  ],
])('npm: %s', (_, files, env, expected) => expect(sources('npm', files, env)).toEqual(expected));

const INDEX = '[global]\nindex-url = https://a.test/pypi/simple\n';
const AT_INDEX = 'https://a.test/pypi/';

test.each([
  ['the global file', { '/etc/pip.conf': INDEX }, {}, [AT_INDEX]],
  [
    "the user's over it",
    { '/etc/pip.conf': INDEX.replace('a.', 'b.'), '~/.config/pip/pip.conf': INDEX },
    {},
    [AT_INDEX],
  ],
  [
    '[install] over [global]',
    { '~/.pip/pip.conf': `[install]\nIndex_URL: http://b.test/x\n${INDEX}` },
    {},
    ['http://b.test/x/'],
  ],
  [
    'a variable',
    { '/etc/pip.conf': INDEX },
    { PIP_INDEX_URL: 'http://u:p%2F@b.test/simple' },
    ['http://b.test/ basic u:p/'],
  ],
  ['a named file', { '/x.conf': INDEX.replaceAll('\n', '\r\n') }, { PIP_CONFIG_FILE: '/x.conf' }, [AT_INDEX]],
  [
    'further indexes on several lines',
    {
      '/etc/pip.conf': `${INDEX}extra-index-url =\n  https://b.test/r/+simple/\n  # old\n\n  https://c.test/w\ntimeout = 1`,
    },
    {},
    [AT_INDEX, 'https://b.test/r/', 'https://c.test/w/'],
  ],
  [
    'netrc',
    {
      '/etc/pip.conf': INDEX,
      '~/.netrc': 'machine b.test login x password machine\nmachine a.test\n login u\n password "p q"',
    },
    {},
    [`${AT_INDEX} basic u:p q`],
  ],
  [
    "netrc's default",
    { '/etc/pip.conf': INDEX, '~/.netrc': 'machine a.test\ndefault login u password p' },
    {},
    [AT_INDEX],
  ],
])('pip: %s', (_, files, env, expected) => expect(sources('pip', files, env)).toEqual(expected));

const LIST = '/etc/apt/sources.list';
const DEB = 'deb https://a.test/debian bookworm main\n';
const AT_DEB = 'https://a.test/debian/';

test.each([
  [
    'sources.list',
    {
      [LIST]: `# deb http://old.test/debian sid main\ndeb https://d.test/debian bookworm stable\ndeb [arch=amd64 a=b] ${DEB.slice(4)}`,
    },
    {},
    [AT_DEB],
  ],
  [
    'deb822',
    {
      [`${LIST}.d/debian.sources`]: [
        'Types: deb\nURIs: http://off.test/debian\nSuites: trixie\nComponents: main\nEnabled: no\n',
        'types: deb deb-src\n# a comment\nURIs:\n https://a.test/debian\nSuites: trixie trixie-updates\nComponents: main\n',
        'Types: deb\nURIs: https://s.test/sec\nSuites: trixie-security\nComponents: main\n',
      ].join('\n'),
    },
    {},
    [AT_DEB, 'https://s.test/sec/'],
  ],
  [
    "the labels of apt's lists",
    {
      [LIST]: `${DEB}deb http://b.test:81/my_repo/ bookworm main`,
      '/var/lib/apt/lists/a.test_debian_dists_bookworm_InRelease': 'Label: Another\n',
      '/var/lib/apt/lists/b.test:81_my%5frepo_dists_bookworm_InRelease': 'Origin: Debian\nLabel: Debian\n',
    },
    {},
    ['http://b.test:81/my_repo/'],
  ],
  [
    'a list of mirrors',
    { [LIST]: 'deb mirror+file:///m/debian.list trixie main', '/m/debian.list': AT_DEB },
    {},
    [AT_DEB],
  ],
  ['the variable', { [LIST]: DEB }, { STOCKADE_DEBIAN_MIRROR: 'http://u:p@b.test/d' }, ['http://b.test/d/ basic u:p']],
  [
    'auth.conf',
    {
      [LIST]: DEB,
      '/etc/apt/auth.conf.d/a.conf':
        'machine a.test/other login x password x\nmachine a.test/debian login u password p',
    },
    {},
    [`${AT_DEB} basic u:p`],
  ],
  [
    'a login that is not meant for plain HTTP',
    { [LIST]: DEB.replace('https', 'http'), '/etc/apt/auth.conf': 'machine a.test login u password p' },
    {},
    ['http://a.test/debian/'],
  ],
])('apt: %s', (_, files, env, expected) => expect(sources('apt', files, env)).toEqual(expected));

test("the guest's sources are for the base image's suite", () => {
  expect(find().presets.apt.clients.files[LIST]).toContain(`/debian/ ${BASE_RECIPE.suite} main\n`);
});

test('nothing is read from the working directory', () => {
  const path = `${fakeHost({ '/.npmrc': A }).root}/.npmrc`;
  expect(hostView({}).read(path)).toBe(A);
  expect(hostView({}).read(relative('.', path))).toBe('');
});

test("the config's registries replace the host's, and can add hosts or leave the logins out", () => {
  const files = { '~/.npmrc': `${A}\n@x:registry=https://x.test\n//b.test/:_authToken=t` };
  const npm = { url: 'https://b.test/n', also: ['https://cdn.test/files'] };
  expect(sources('npm', files, {}, { npm })).toEqual(['https://b.test/n/ bearer t', 'https://cdn.test/files/']);
  expect(find(files, {}, { npm: { ...npm, logins: false } }).logins).toEqual({});
  expect(sources('npm', files, {}, { npm: { scopes: { '@y': 'https://y.test' } } })).toEqual([AT_A, 'https://y.test/']);
});

test.each([
  ['npm: { url: "ftp://me:hunter2@a.test" }', 'npm.url: expected an http or https URL'],
  ['pip: { also: ["https://a.test/*/x"] }', 'pip.also.0: expected an http or https URL'],
  ['npm: { scopes: { acme: "https://a.test" } }', 'npm.scopes.acme: expected scopes'],
  ['cargo: {}', 'cargo: unknown key'],
])('registries: { %s } is refused', (text, message) => {
  const load = () => parseConfig(`registries: { ${text} }`, 'stockade.yaml');
  expect(load).toThrow(`stockade.yaml:1: registries.${message}`);
  expect(load).not.toThrow('hunter2');
});

test('a mirror on loopback gets a name that works inside, and a login over plain HTTP is pinned to its mirror', () => {
  const env = { npm_config_registry: 'http://localhost:4873', PIP_INDEX_URL: 'http://u:hunter2@a.test:81/r/simple' };
  const { npm, pip } = find({}, env).presets;
  expect(npm.rules[0]).toMatchObject({ host: 'npm.mirror.internal', via: { host: 'localhost', port: 4873 } });
  expect(npm.clients.env.npm_config_registry).toBe('http://npm.mirror.internal:4873/');
  expect(pip.rules).toMatchObject([{ host: 'a.test', paths: ['/r/**'], via: { host: 'a.test', port: 81 } }]);
  expect(pip.clients.env).toMatchObject({ PIP_INDEX_URL: 'http://a.test:81/r/simple/', PIP_TRUSTED_HOST: 'a.test:81' });
  expect(JSON.stringify(pip)).not.toContain('hunter2');
});

test('a setting that cannot be used spoils only its own preset, and never leads to the public registry', () => {
  const host = fakeHost({ '~/.npmrc': 'registry=https://me:hunter2@${UNSET}/', '/etc/pip.conf/x': '' });
  execFileSync('mkfifo', [`${host.root}/home/me/.netrc`]);
  const { registries } = parseConfig('', 'stockade.yaml', host.env, host);
  expect(registries.npm).toEqual({
    problem: expect.stringMatching(/npm's registry is not an http.*registries\.npm\.url/),
  });
  expect(registries.npm.problem).not.toContain('hunter2');
  expect(registries.pip.sources).toHaveLength(2);
  const load = () => parseConfig('policies:\n  a:\n    network: [allow: preset:npm]', 'stockade.yaml', host.env, host);
  expect(load).toThrow(/stockade.yaml:3: policies.a.network.*npm's registry is not an http/);
});

test("whatever the host's files hold, the config loads, and each preset is found or says why not", () => {
  const pieces = ['registry=', '@a:registry=', '//a.test/:_authToken=', '[global]\n', 'index-url=', 'extra-index-url='];
  const more = [
    'deb ',
    ' trixie main',
    'machine ',
    'a.test',
    'https://a.test/',
    'http://u:p@localhost',
    '/debian',
    '%2f',
  ];
  const unit = fc.oneof(
    { weight: 9, arbitrary: fc.constantFrom(...pieces, ...more, ...'\n\n\n "\\[]*%;#/.', '${', '}') },
    fc.string({ unit: 'binary', maxLength: 2 }),
  );
  fc.assert(
    fc.property(fc.string({ unit, maxLength: 30 }), (text) => {
      const host = { ...hostWithoutFiles({ HOME: '/home/me' }), read: () => text };
      for (const report of Object.values(parseConfig('', 'stockade.yaml', host.env, host).registries))
        expect(report.problem ?? 'found').toMatch(/^found$|^this host's /);
    }),
    { numRuns: 300 },
  );
});
