import fc from 'fast-check';
import { expect, test } from 'vitest';
import { closure } from './closure.ts';
import { findPackage, parsePackages } from './package-records.ts';

const system = (packages: Record<string, string>) =>
  parsePackages(
    Object.entries(packages)
      .map(([name, fields]) => `Package: ${name}\nStatus: install ok installed\n${fields}`.trim())
      .join('\n\n'),
  );
const chosen = (packages: Record<string, string>, ...names: string[]) =>
  closure(system(packages), names).map(({ name }) => name);

test('records are read without versions or architectures, and what was removed is not installed', () => {
  const record = [
    'Package: a\nStatus: install ok installed\nArchitecture: amd64\nMulti-Arch: same\nVersion: 1:2-3',
    'Provides: x (= 1), y\nDepends: b:any (>= 1) | c(<< 2), d\nPre-Depends: e\nDescription: text\n Depends: f\n\n',
  ].join('\n');
  expect(parsePackages(`${record}Package: z\nStatus: deinstall ok config-files\n`)).toEqual([
    {
      ...{ name: 'a', version: '1:2-3', infoName: 'a:amd64', essential: false, record },
      ...{ provides: ['x', 'y'], needs: [['e'], ['b', 'c'], ['d']] },
    },
  ]);
});

test('a choice is met by what is already chosen, or else by the first that is installed', () => {
  const packages = { app: 'Depends: gone | awk', gawk: 'Provides: awk', mawk: 'Provides: awk' };
  expect(chosen(packages, 'app')).toEqual(['app', 'gawk']);
  expect(chosen(packages, 'app', 'mawk')).toEqual(['app', 'mawk']);
  expect(() => chosen(packages, 'gone')).toThrow('gone is not installed');
});

test('what only installs packages is left out, unless the image is to install them', () => {
  const packages = { app: 'Depends: dpkg, debconf | other', apt: '', dpkg: 'Essential: yes', debconf: '', other: '' };
  expect(chosen(packages, 'app')).toEqual(['app']);
  expect(chosen(packages, 'app', 'apt')).toEqual(['app', 'apt', 'dpkg', 'debconf']);
});

test.each([
  ['gcc-14-x86-64-linux-gnu', 'a compiler'],
  ['g++-14-aarch64-linux-gnu', 'a compiler'],
  ['cpp', 'a compiler'],
  ['clang-19', 'a compiler'],
  ['sudo', 'a way to become root'],
  ['python3-pip', 'a package manager'],
  ['npm', 'a package manager'],
  ['apt', 'a package manager'],
])('%s does not come in unasked', (name, what) => {
  const packages = { app: 'Depends: lib', lib: `Depends: ${name}, gcc-14-base`, [name]: '', 'gcc-14-base': '' };
  expect(() => chosen(packages, 'app')).toThrow(`app needs ${name}, which is ${what}. To accept that, add ${name}`);
  expect(chosen(packages, 'app', name)).toContain(name);
});

test('asking for one package manager lets no other in', () => {
  expect(() => chosen({ npm: 'Depends: python3-pip', 'python3-pip': '' }, 'npm')).toThrow('npm needs python3-pip');
});

test('in any graph, all needs are met and each package is named or needed', () => {
  const name = fc.nat(11).map((index) => `p${index}`);
  const needs = fc.array(fc.array(name, { minLength: 1, maxLength: 2 }), { maxLength: 3 });
  fc.assert(
    fc.property(fc.array(needs, { minLength: 12, maxLength: 12 }), fc.array(name, { maxLength: 3 }), (graph, names) => {
      const fields = graph.map((choices) => `Depends: ${choices.map((choice) => choice.join(' | ')).join(', ')}`);
      const result = closure(system(Object.fromEntries(fields.map((text, index) => [`p${index}`, text]))), names);
      const wanted = [...names.map((named) => [named]), ...result.flatMap((found) => found.needs)];
      for (const choice of wanted) expect(choice.some((one) => findPackage(result, one))).toBe(true);
      for (const found of result) expect(wanted.flat()).toContain(found.name);
    }),
  );
});
