import fc from 'fast-check';
import { expect, test } from 'vitest';
import { builtInTemplateOf, formatImageReference, parseImageReference, readImageReference } from './image-reference.ts';

const DIGEST = `sha256:${'a'.repeat(64)}`;

test.each([
  ['python', 'docker.io/library/python:latest'],
  [' python:3.12-slim\r\n', 'docker.io/library/python:3.12-slim'],
  ['acme/app', 'docker.io/acme/app:latest'],
  ['index.docker.io/python', 'docker.io/library/python:latest'],
  ['Registry-1.Docker.io:443/acme/app:V1', 'docker.io/acme/app:V1'],
  ['ghcr.io/a/b__c/d--e.f', 'ghcr.io/a/b__c/d--e.f:latest'],
  ['localhost/app', 'localhost/app:latest'],
  ['localhost:5000', 'docker.io/library/localhost:5000'],
  ['registry:443/app', 'registry:443/app:latest'],
  ['[0:0::1]:5000/app:1', '[::1]:5000/app:1'],
  [`python:3@${DIGEST}`, `docker.io/library/python@${DIGEST}`],
])('%j is %s', (text, full) => expect(formatImageReference(parseImageReference(text))).toBe(full));

test.each(
  [
    ['', 'small letters'],
    ['Python', 'small letters'],
    ['ghcr.io/acme/../other', 'small letters'],
    ['ghcr.io//app', 'small letters'],
    ['ghcr.io/app?x', 'small letters'],
    ['python:', 'a tag'],
    ['python:a b', 'a tag'],
    ['python@sha256:abc', '64 hex digits'],
    ['https://ghcr.io/acme/app', 'scheme'],
    ['0x7f.1/app', 'valid host'],
    ['ghcr.io:70000/app', 'valid host'],
    [`ghcr.io/${'a'.repeat(256)}`, 'too long'],
    ['a'.repeat(1e6), 'too long'],
  ].map(([text, why]) => [text.slice(0, 30), why, text]),
)('%j is refused: %s', (_, why, text) => {
  expect(() => parseImageReference(text)).toThrow(why);
});

test('a refusal shows neither a password nor a control character', () => {
  expect(() => parseImageReference('me:hunter2@ghcr.io/\x1b[2Japp')).toThrow('"…@ghcr.io/\\u001b[2Japp"');
});

test("only E2B's own images are built-in ones", () => {
  const means = (text) => builtInTemplateOf(parseImageReference(text));
  expect(['e2bdev/base', 'e2bdev/base:latest', 'docker.io/e2bdev/base'].map(means)).toEqual(['base', 'base', 'base']);
  expect(['e2bdev/code-interpreter:3.12', 'e2bdev/desktop'].map(means)).toEqual(['code-interpreter-v1', 'desktop']);
  const others = ['e2bdev/base:1', `e2bdev/base@${DIGEST}`, `e2bdev/desktop@${DIGEST}`, 'ghcr.io/e2bdev/base', 'base'];
  expect(others.filter(means)).toEqual([]);
});

test('what is read has one spelling, which reads the same and stays inside its URL', () => {
  const piece = fc.constantFrom(
    ...'a b a b / / / : . - _ A % # @'.split(' '),
    'localhost',
    ':443',
    'docker.io',
    '[::1]',
  );
  const text = fc.tuple(fc.string({ unit: piece, maxLength: 8 }), fc.constantFrom('', ':1', `@${DIGEST}`));
  const reading = fc.property(text, (parts) => {
    const reference = readImageReference(parts.join(''));
    if (typeof reference === 'string') return;
    const full = formatImageReference(reference);
    expect(formatImageReference(parseImageReference(full))).toBe(full);
    const path = `/v2/${reference.repository}/manifests/${reference.digest ?? reference.tag}`;
    expect(new URL(`https://${reference.registry}${path}`).pathname).toBe(path);
  });
  fc.assert(reading, { numRuns: 5000 });
});
