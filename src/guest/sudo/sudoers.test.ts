import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { Accounts } from '../accounts.ts';
import { decide } from './decide.ts';
import { parseOptions } from './options.ts';
import { readSudoers, Sudoers } from './sudoers.ts';

const ALL = 'ALL=(ALL:ALL) NOPASSWD: ALL';
const NOBODY = { pid: 2, uid: 65_534, gid: 65_534, stdio: [] };

/** What `nobody` gets on this machine, under these rules. */
function outcome(rules, line) {
  const request = { args: line.split(' '), env: { PATH: '/usr/bin', OWN: '1' }, cwd: '/', umask: 0 };
  try {
    const { account, stdout } = decide(request, NOBODY, new Accounts(), rules.split('\n'));
    return stdout ?? `runs as ${account.name}`;
  } catch (error) {
    return error.message;
  }
}

test.each([
  [`nobody ${ALL}`, 'id', 'runs as root'],
  [`#65534 ${ALL}`, '-u #1 id', 'runs as daemon'],
  [`%#65534 ${ALL}`, '-l', '(ALL : ALL) NOPASSWD: ALL'],
  [`User_Alias US = a , nobody\nUS ${ALL}`, 'id', 'runs as root'],
  [`user ${ALL}`, 'id', 'does not allow nobody'],
  [`user ${ALL}`, '-v', 'does not allow nobody'],
  [`ALL,!nobody ${ALL}`, 'id', 'does not allow nobody'],
  ['nobody elsewhere=(ALL) NOPASSWD: ALL', 'id', 'does not allow nobody'],
  [`nobody ${ALL}\nnobody ALL=(ALL) ALL`, 'id', 'a password is required'],
  ['nobody ALL=(daemon) NOPASSWD: ALL', 'id', 'to run /usr/bin/id as root'],
  ['nobody ALL=NOPASSWD: ALL', '-u daemon id', 'does not allow nobody'],
  ['nobody ALL=(ALL) NOPASSWD: ALL', '-g daemon id', 'does not allow nobody'],
  ['nobody ALL=(ALL,!root) NOPASSWD: ALL', '-u #0 id', 'does not allow nobody'],
  ['nobody ALL=(ALL,!root) NOPASSWD: ALL', '-u #-1 id', 'unknown user'],
  [`nobody ${ALL}`, '-u daemon:root id', 'unknown user'],
  ['nobody ALL=(root) NOPASSWD: /usr/bin/env, /usr/bin/id -*', 'id -u', 'runs as root'],
  ['nobody ALL=(root) NOPASSWD: /usr/bin/id -u', 'id -g', 'does not allow nobody'],
  ['nobody ALL=(root) NOPASSWD: /usr/bin/id', '-s id', 'does not allow nobody'],
  ['nobody ALL=(root) NOPASSWD: /usr/bin/id', 'LD_PRELOAD=x id', 'to set or preserve'],
  ['nobody ALL=(root) NOPASSWD: /usr/bin/id', '-E id', 'to set or preserve'],
  ['nobody ALL=(root) NOPASSWD:SETENV: /usr/bin/id', '-E id', 'runs as root'],
  ['nobody ALL=(ALL) NOPASSWD: ALL, !/usr/bin/id', 'id', 'does not allow nobody'],
  ['nobody ALL=(ALL) NOPASSWD: ALL, !/usr/bin/*', 'id', 'not understood'],
  ['nobody ALL=(ALL) NOPASSWD: NOEXEC: ALL', 'id', 'not understood'],
  [`Defaults noexec\nnobody ${ALL}`, 'id', 'not understood'],
  [`User_Alias A = A\nA ${ALL}`, 'id', 'not understood'],
])('under %j, "sudo %s": %s', (rules, line, expected) => expect(outcome(rules, line)).toContain(expected));

test('rules that do not name the caller never grant anything', () => {
  const word = fc.constantFrom(...'user|%wheel|#1000| |,|=|!|(root)|:|NOPASSWD:|/usr/bin/id|Defaults|"'.split('|'));
  const line = fc.array(word).map((words) => `user${words.join('')}`);
  const property = fc.property(fc.array(line), (lines) => {
    expect(outcome([`user ${ALL}`, ...lines].join('\n'), 'id')).toMatch(/does not allow nobody|not understood/);
  });
  fc.assert(property);
});

test('includes are read in order, without comments, backups or files that anyone can write', () => {
  const dir = scratchDirectory();
  mkdirSync(`${dir}/d`);
  const files = {
    top: '# a\r\n\r\n#1 one, \\\r\n two # b\r\n#includedir d\r\n',
    'd/b': 'b',
    'd/a': 'a',
    'd/c.bak': 'c',
    'd/e': 'e',
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(`${dir}/${name}`, text);
  chmodSync(`${dir}/d/e`, 0o666);
  expect(readSudoers(`${dir}/top`)).toEqual(['#1 one,   two', 'a', 'b']);
  writeFileSync(`${dir}/top`, '@include top');
  expect(() => readSudoers(`${dir}/top`)).toThrow('includes too much');
});

test("the caller's defaults are followed", () => {
  const lines = [
    'Defaults env_keep += "A B_*", secure_path="/s"',
    'Defaults:me env_keep -= A',
    'Defaults:you !env_reset',
  ];
  expect(new Sudoers(lines, ['me'], 'here').settings).toEqual({ envReset: true, envKeep: ['B_*'], securePath: '/s' });
});

test("whatever follows the command's name is the command's", () => {
  const start = fc.constantFrom(['-nuroot'], ['--user', 'root', 'A=b'], ['-Hu', 'root', '--']);
  const property = fc.property(start, fc.array(fc.string()), (options, args) => {
    expect(parseOptions([...options, 'id', ...args])).toMatchObject({ user: 'root', command: ['id', ...args] });
  });
  fc.assert(property);
});
