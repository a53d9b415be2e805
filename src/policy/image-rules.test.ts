import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { BUILT_IN, load, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';

const [A, B] = ['a', 'b'].map((digit) => `sha256:${digit.repeat(64)}`);
const use = (images, ...origins) => decide(policyOf({ images }), { type: 'use-image', origins });
const allows = (images, ...origins) => use(images, ...origins).verdict === 'allow';

test.each([
  [
    'python',
    ['docker.io/library/python'],
    ['docker.io/library/python2', 'docker.io/library/python/x', 'a.test/python'],
  ],
  ['acme/*', ['docker.io/acme/app'], ['docker.io/acme/a/b', 'docker.io/acme2/app', 'docker.io/library/acme']],
  ['GHCR.io', ['ghcr.io/a', 'ghcr.io/a/b'], ['ghcr.io.evil.test/a', 'ghcr.io:444/a', 'evil.test/ghcr.io/a', 'archive']],
  ['ghcr.io/acme/**', ['ghcr.io/acme/a', 'ghcr.io/acme/a/b'], ['ghcr.io/acme', 'ghcr.io/acme-evil/a']],
  ['127.0.0.1:5000', ['127.0.0.1:5000/a'], ['127.0.0.1:50001/a', '127.0.0.1/a']],
  ['[::1]:5000', ['[::1]:5000/a'], ['[::1]/a']],
  ['localhost/*', ['localhost/a'], ['docker.io/localhost/a', 'localhost/a/b']],
  ['docker.io', ['docker.io/library/a', 'docker.io/b/c'], ['ghcr.io/a']],
  ['archive', ['archive'], ['docker.io/library/archive']],
  ['docker.io/archive', ['docker.io/library/archive'], ['archive']],
  ['*', ['archive', 'ghcr.io/a'], []],
])('%s matches %j and not %j', (pattern, matched, missed) => {
  expect([...matched, ...missed].filter((name) => allows([pattern], `${name}@${A}`))).toEqual(matched);
});

test('a digest allows a pull to be resolved, and then only that digest from that repository', () => {
  const images = [`python:3.12@${A}`];
  const before = (name) =>
    decide(policyOf({ images }), { type: 'use-image', origins: [name], unresolved: true }).verdict;
  expect(['docker.io/library/python', 'docker.io/library/pytho'].map(before)).toEqual(['allow', 'deny']);
  const origins = [
    `docker.io/library/python@${A}`,
    `docker.io/library/python@${B}`,
    `archive@${A}`,
    'docker.io/library/python',
  ];
  expect(origins.map((origin) => allows(images, origin))).toEqual([true, false, false, false]);
  expect(use(images, origins[1]).reason).toContain(`add under images:  - "${origins[1]}"`);
});

test('with no key any image may be used, and with an empty one only what was never pulled', () => {
  expect(decide(BUILT_IN.strict, { type: 'use-image', origins: [`a.test/b@${A}`] }).verdict).toBe('allow');
  for (const images of [[], null]) expect([allows(images), allows(images, `a.test/b@${A}`)]).toEqual([true, false]);
});

test("no built-in policy is a way round the default's limit", () => {
  const { strict, open } = load({ images: ['python'] }, 'default').policies;
  for (const policy of [strict, open]) expect(policy.images).toEqual(['docker.io/library/python']);
});

test.each([
  ['python:3.12', 'a tag'],
  ['node:20', 'a tag'],
  ['python:latest', 'a tag'],
  ['ghcr.io/acme/app:1', 'a tag'],
  ['ghcr.io/Acme/*', 'small letters'],
  ['ghcr.io/acme/', 'small letters'],
  ['ghcr.io/*/app', 'last part'],
  ['ghcr.io/acme*', 'last part'],
  ['*.gcr.io', 'last part'],
  ['docker.io/*', 'docker.io/library/*'],
  ['https://ghcr.io/**', 'scheme'],
  [A, 'its repository'],
  ['archive@sha256:abc', '64 hex digits'],
  ['', 'small letters'],
  [5, 'not text'],
])('%j is a load error', (pattern, why) => {
  expect(load({ images: ['python', pattern] }).problems).toEqual([expect.stringContaining(why)]);
});

const path = fc
  .array(fc.constantFrom('a', 'ab', 'library'), { minLength: 2, maxLength: 3 })
  .map((parts) => parts.join('/'));
const registry = fc.constantFrom('docker.io', 'a.test', 'a.test:5000', 'a.test.b', '[::1]:5000');
const name = fc.oneof(
  fc.constant('archive'),
  fc.tuple(registry, path).map((parts) => parts.join('/')),
);
const origin = fc.tuple(name, fc.constantFrom(A, B)).map((parts) => parts.join('@'));
const wildcard = fc.tuple(registry, fc.constantFrom('**', 'a/*', 'a/**', 'a/ab/*')).map((parts) => parts.join('/'));
const patterns = fc.array(fc.oneof(name, origin, registry, wildcard), { maxLength: 5 });
const RUNS = { numRuns: 500 };

test('each origin must match by itself, and the order of patterns never matters', () => {
  const each = fc.property(patterns, fc.array(origin, { maxLength: 3 }), (images, origins) => {
    const expected = origins.every((one) => images.some((pattern) => allows([pattern], one)));
    expect([allows(images, ...origins), allows(images.toReversed(), ...origins)]).toEqual([expected, expected]);
  });
  fc.assert(each, RUNS);
});

test("a denial's line permits the image, and no other repository", () => {
  const mended = fc.property(patterns, origin, origin, (images, wanted, other) => {
    const { verdict, suggestion } = use(images, wanted);
    if (verdict === 'allow') return;
    const wider = [...images, ...parse(suggestion)];
    expect(allows(wider, wanted)).toBe(true);
    if (other.split('@')[0] !== wanted.split('@')[0]) expect(allows(wider, other)).toBe(allows(images, other));
  });
  fc.assert(mended, RUNS);
});

test('a pull may be resolved just if some digest would be allowed', () => {
  const agrees = fc.property(patterns, name, (images, wanted) => {
    const { verdict } = decide(policyOf({ images }), { type: 'use-image', origins: [wanted], unresolved: true });
    expect(verdict === 'allow').toBe([A, B].some((digest) => allows(images, `${wanted}@${digest}`)));
  });
  fc.assert(agrees, RUNS);
});

test('a pattern that loads matches something, and loads again as itself', () => {
  const piece = fc.constantFrom(...'a a / / / * ** . : 1 A docker.io localhost archive'.split(' '), `@${A}`);
  const alive = fc.property(fc.string({ unit: piece, maxLength: 6 }), (text) => {
    const [pattern] = load({ images: [text] }).policies.p?.images ?? [];
    if (!pattern) return;
    expect(policyOf({ images: [pattern] }).images).toEqual([pattern]);
    const witness = pattern === '*' ? 'x' : pattern.replace('**', 'x/y').replace('*', 'x');
    const isArchive = /^archive(@|$)/.test(witness);
    const [read] = isArchive ? [witness] : policyOf({ images: [witness] }).images;
    expect(allows([text], read.includes('@') ? read : `${read}@${A}`)).toBe(true);
  });
  fc.assert(alive, { numRuns: 2000 });
});
