import { expect, test } from 'vitest';
import { pickMirrors } from './apt-settings.ts';

const LISTS = {
  '/etc/apt/debian.list': '# http://old.test/debian\nhttps://a.test/debian\tpriority:1\nhttps://b.test/debian\n',
  '/etc/apt/empty.list': '',
};

test.each([
  [
    'Debian, among other sources',
    'Docker CE https://d.test/\nDebian Backports http://b.test/\nDebian-Security http://s.test/\nDebian http://a.test/\n',
    { main: 'http://a.test/', security: 'http://s.test/' },
  ],
  ['two mirrors', 'Debian https://a.test/\nDebian https://b.test/\n', { main: 'https://a.test/' }],
  ['an installation disc', 'Debian cdrom://[Debian]/\nDebian http://a.test/\n', { main: 'http://a.test/' }],
  ['a list of mirrors', 'Debian mirror+file:/etc/apt/debian.list/\n', { main: 'https://a.test/debian' }],
  ['a list with three slashes', 'Debian mirror+file:///etc/apt/debian.list\n', { main: 'https://a.test/debian' }],
  ['an empty list', 'Debian mirror+file:/etc/apt/empty.list/\n', {}],
  ['Ubuntu', 'Ubuntu http://u.test/debian/\nNot Debian http://n.test/\n', {}],
  ['no sources', '', {}],
])('the mirrors are picked on a host with %s', (_, targets, mirrors) => {
  expect(pickMirrors(targets, (path) => LISTS[path])).toEqual(mirrors);
});
