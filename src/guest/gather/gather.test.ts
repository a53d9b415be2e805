import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../../test/support/scratch.ts';
import { gather } from './gather.ts';
import { installedIn, parsePackages } from './package-records.ts';

const withParents = (path: string): string[] => (path === '/' ? [] : [...withParents(dirname(path)), path]);

/** Files by package; the package `''` is nobody. Text that starts with `->` makes a link. */
function debian(packages: Record<string, Record<string, string>>) {
  const dir = scratchDirectory();
  const [root, into] = [`${dir}/root`, `${dir}/out`];
  for (const name of ['info', 'alternatives']) fs.mkdirSync(`${root}/var/lib/dpkg/${name}`, { recursive: true });
  for (const [name, files] of Object.entries(packages)) {
    for (const [path, text] of Object.entries(files)) {
      fs.mkdirSync(dirname(root + path), { recursive: true });
      if (text.startsWith('->')) fs.symlinkSync(text.slice(2), root + path);
      else fs.writeFileSync(root + path, text);
    }
    if (!name) continue;
    fs.writeFileSync(`${root}/var/lib/dpkg/info/${name}.list`, Object.keys(files).flatMap(withParents).join('\n'));
    fs.appendFileSync(`${root}/var/lib/dpkg/status`, `Package: ${name}\nStatus: install ok installed\nVersion: 2\n\n`);
  }
  const files = () =>
    fs
      .readdirSync(into, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map((entry) => `${entry.parentPath.slice(into.length)}/${entry.name}`)
      .filter((path) => !path.startsWith('/var/lib/dpkg'))
      .sort();
  return { root, into, files };
}

test('it takes what the packages own and what was made in their directories, with their records alone', () => {
  const { root, into, files } = debian({
    app: { '/opt/app/a.py': '', '/usr/share/doc/app/copyright': '', '/usr/share/doc/app/README': '', '/etc/app': '' },
    'app.extra': { '/opt/app/extra.py': '', '/opt/other/b.py': '' },
    '': {
      ...{ '/opt/app/__pycache__/a.pyc': '', '/opt/other/__pycache__/b.pyc': '', '/tmp/litter': '' },
      ...{ '/etc/kept': '->../opt/app/a.py', '/etc/mtab': '->/proc/mounts' },
      ...{ '/etc/lost': '->/opt/other/b.py', '/etc/loop': '->loop' },
    },
  });
  gather({ root, into, names: ['app'] });
  expect(files()).toEqual([
    ...['/etc/app', '/etc/kept', '/etc/mtab', '/opt/app/__pycache__/a.pyc', '/opt/app/a.py'],
    '/usr/share/doc/app/copyright',
  ]);
  expect(installedIn(into).map(({ name }) => name)).toEqual(['app']);
  expect(fs.readdirSync(`${into}/var/lib/dpkg/info`)).toEqual(['app.list']);
});

test('owners, times and hard links are kept, and only sudo stays setuid', () => {
  const { root, into } = debian({ app: { '/usr/bin/a': '' }, sudo: { '/usr/bin/sudo': '' } });
  fs.linkSync(`${root}/usr/bin/a`, `${root}/usr/bin/b`);
  fs.chownSync(`${root}/usr/bin/a`, 7, 8);
  fs.utimesSync(`${root}/usr/bin/a`, 1000, 1000);
  for (const name of ['a', 'sudo']) fs.chmodSync(`${root}/usr/bin/${name}`, 0o6755);
  gather({ root, into, names: ['app', 'sudo'] });
  expect(fs.statSync(`${into}/usr/bin/a`)).toMatchObject({ mode: 0o100755, uid: 7, gid: 8, mtimeMs: 1e6, nlink: 2 });
  expect(fs.statSync(`${into}/usr/bin/sudo`).mode).toBe(0o106755);
});

test('a name whose program is left out goes to the best one that is not', () => {
  const { root, into } = debian({
    ...{
      less: { '/usr/bin/less': '' },
      more: { '/usr/bin/more': '', '/usr/bin/m': '' },
      most: { '/usr/bin/most': '' },
    },
    '': {
      ...{ '/usr/bin/pager': '->/etc/alternatives/pager', '/etc/alternatives/pager': '->/usr/bin/less' },
      '/var/lib/dpkg/alternatives/pager':
        'auto\n/usr/bin/pager\np\n/usr/bin/p\n\n/usr/bin/most\n9\n\n/usr/bin/more\n50\n/usr/bin/m\n/usr/bin/less\n77\n\n\n',
    },
  });
  gather({ root, into, names: ['more', 'most'] });
  const links = ['/usr/bin/pager', '/etc/alternatives/pager', '/usr/bin/p', '/etc/alternatives/p'];
  expect(links.map((path) => fs.readlinkSync(into + path))).toEqual([
    links[1],
    '/usr/bin/more',
    links[3],
    '/usr/bin/m',
  ]);
});

test('a package that the image below has is copied only in another version, and a Perl script brings Perl', () => {
  const { root, into, files } = debian({
    ...{ same: { '/usr/bin/same': '' }, newer: { '/usr/bin/newer': '' } },
    ...{ script: { '/usr/bin/script': '#!/usr/bin/env perl\n' }, 'perl-base': { '/usr/bin/perl': '' } },
  });
  const record = (name: string, version: number) =>
    `Package: ${name}\nStatus: install ok installed\nVersion: ${version}\n\n`;
  gather({ root, into, names: ['script'], under: parsePackages(record('same', 2) + record('newer', 1)) });
  expect(files()).toEqual(['/usr/bin/newer', '/usr/bin/perl', '/usr/bin/script']);
  expect(installedIn(into)).toHaveLength(4);
});
