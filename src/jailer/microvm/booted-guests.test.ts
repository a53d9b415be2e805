import { mkdtempSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { BootedGuests } from './booted-guests.ts';

function cache() {
  const dir = mkdtempSync(`${tmpdir()}/stockade-booted-`);
  onTestFinished(() => rmSync(dir, { recursive: true }));
  const read = async (key, fill = async (path) => writeFileSync(path, key)) =>
    readFileSync(await new BootedGuests(dir).open(key, fill), 'utf8');
  return { dir, read };
}

test('of many who want a guest at once one boots it, and after a failure another does', async () => {
  const { dir, read } = cache();
  let boots = 0;
  const fill = async (path) => {
    const boot = ++boots;
    writeFileSync(path, 'half');
    await sleep(50);
    if (boot === 1) throw new Error('no boot');
    writeFileSync(path, 'whole');
  };
  const results = await Promise.all([1, 2, 3, 4].map(() => read('a', fill).catch(({ message }) => message)));
  expect(results.sort()).toEqual(['no boot', 'whole', 'whole', 'whole']);
  expect([boots, readdirSync(dir)]).toEqual([2, ['a']]);
});

test('what a crash left half made is not taken for a guest', async () => {
  const { dir, read } = cache();
  for (const key of ['a', 'b']) writeFileSync(`${dir}/${key}.draft`, 'half made');
  utimesSync(`${dir}/b.draft`, 1, 1);
  expect(await read('a')).toBe('a');
  expect(readdirSync(dir)).toEqual(['a']);
});

test('the guest that was used longest ago makes room', async () => {
  const { dir, read } = cache();
  for (let age = 1; age <= 16; age++) {
    writeFileSync(`${dir}/${age}`, '');
    utimesSync(`${dir}/${age}`, age, age);
  }
  await read('1');
  await read('new');
  const left = readdirSync(dir);
  expect([left.length, left.includes('1'), left.includes('2')]).toEqual([16, true, false]);
});
