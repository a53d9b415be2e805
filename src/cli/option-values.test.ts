import { InvalidArgumentError } from 'commander';
import { expect, onTestFinished, test, vi } from 'vitest';
import { MiB } from '../core/units.ts';
import {
  collectVariable,
  parseCount,
  parseDuration,
  parseNumber,
  parsePeriod,
  parsePort,
  parseSandboxId,
  parseSize,
} from './option-values.ts';

const PARSERS = { collectVariable, parseCount, parseDuration, parsePeriod, parseNumber, parsePort, parseSize };

test.each([
  ['parseSize', '512m', 512 * MiB],
  ['parseDuration', '90', 90_000],
  ['parsePeriod', '2d', 172_800_000],
  ['parseDuration', '0.5', 500],
  ['parseDuration', '1h30m', 5_400_000],
  ['parseNumber', '.5', 0.5],
  ['parseNumber', '2', 2],
  ['parseCount', '0', 0],
  ['parsePort', '65535', 65_535],
  ['collectVariable', 'A=b=c\nd', { A: 'b=c\nd' }],
  ['collectVariable', 'PATH=', { PATH: '' }],
])('%s reads %j as %j', (parser, text, value) => expect(PARSERS[parser](text)).toEqual(value));

test.each([
  ['parseSize', ['512', 'lots']],
  ['parsePeriod', ['30', '0d']],
  ['parseDuration', ['0', '0s', '-1', '1.2.3', 'soon']],
  ['parseNumber', ['-1', '1,5', '1e3', '0x10', 'Infinity', '9'.repeat(400)]],
  ['parseCount', ['-1', '1.5', ' 1', '9'.repeat(16)]],
  ['parsePort', ['65536', 'http']],
  ['collectVariable', ['=value', 'STOCKADE_NOT_SET', 'toString']],
])('%s refuses what it cannot be sure of', (parser, texts) => {
  for (const text of ['', ...texts]) expect(() => PARSERS[parser](text), text).toThrow(InvalidArgumentError);
});

test('a name alone takes its value from here, and the last value of a name wins', () => {
  vi.stubEnv('FROM_HERE', 'here');
  onTestFinished(() => vi.unstubAllEnvs());
  const collected = ['A=1', 'FROM_HERE', 'A=2'].reduce((earlier, text) => collectVariable(text, earlier), {});
  expect(collected).toEqual({ A: '2', FROM_HERE: 'here' });
});

test('only a sandbox id can become part of a URL', () => {
  const id = `s${'0'.repeat(19)}`;
  expect(parseSandboxId(id)).toBe(id);
  for (const text of ['', '../keys', `${id}/logs`]) expect(() => parseSandboxId(text)).toThrow('was not found');
});

test("a session's id in place of a sandbox's points to the commands for sessions", () => {
  expect(() => parseSandboxId(`n${'0'.repeat(19)}`)).toThrow('is the id of a session');
});
