import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { checksIn, soundEvidence } from '../../test/support/review.ts';
import { JUDGES } from './checks/checks.ts';
import { COVERAGE, guaranteesOf, promisesIn } from './guarantees.ts';

const read = (name) => readFileSync(`${import.meta.dirname}/../../docs/${name}`, 'utf8');
const MANUAL = read('guarantees.md');
const CHECKS = Object.values(JUDGES).flatMap(Object.keys);

test("every row of the manual's tables is reported", () => {
  const rows = MANUAL.split('\n').filter((line) => line.startsWith('|') && !/^\|(-| Promise \|)/.test(line));
  expect(promisesIn(MANUAL)).toHaveLength(rows.length);
  expect(promisesIn(MANUAL.replaceAll('\n', '\r\n'))).toEqual(promisesIn(MANUAL));
});

test('all that the probes cover is one promise of the manual, by checks that exist and are described', () => {
  const promises = promisesIn(MANUAL).map(({ promise }) => promise);
  for (const [promise, { checks }] of Object.entries(COVERAGE)) {
    expect(
      promises.filter((other) => other === promise),
      promise,
    ).toHaveLength(1);
    expect(CHECKS).toEqual(expect.arrayContaining(checks));
  }
  for (const id of CHECKS) expect(read('review.md')).toContain(`\`${id}\``);
});

test('a promise passes only if all of it was tried, and fails if any of it did', () => {
  const statusOf = (promise, evidence) =>
    guaranteesOf(MANUAL, checksIn(evidence)).find((row) => row.promise === promise).status;
  const sound = soundEvidence();
  const lifetime = 'Lifetime, with the server down too';
  expect(statusOf('Disk', sound)).toBe('passed');
  expect(statusOf('Disk', { ...sound, hauls: { ...sound.hauls, disk: { untried: 'too large' } } })).toBe('not-run');
  expect(statusOf('Own namespaces', soundEvidence('tier: gvisor'))).toBe('not-run');
  expect(statusOf('No rule, no way out', soundEvidence('network: [{ allow: "*" }]'))).toBe('not-run');
  expect(statusOf('Projects are apart', sound)).toBe('not-run');
  expect(statusOf(lifetime, sound)).toBe('not-run');
  expect(statusOf(lifetime, { ...sound, deadline: {} })).toBe('failed');
  expect(statusOf('No network but loopback', { ...sound, canaryHeard: true })).toBe('failed');
});
