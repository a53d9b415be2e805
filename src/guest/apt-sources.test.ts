import { expect, test } from 'vitest';
import { fitAptSources } from './apt-sources.ts';

const list = (suite) => `deb http://m.test/debian ${suite} main\ndeb http://m.test/security ${suite}-security main\n`;
const PRESET = { '/etc/apt/sources.list': list('trixie'), '/etc/pip.conf': 'pip' };
const fitted = (image) => fitAptSources(PRESET, (path) => image[path]);

test('another release of Debian gets its own packages, from the mirror alone', () => {
  const own = '/etc/apt/sources.list.d/debian.sources';
  expect(fitted({ '/etc/os-release': 'VERSION_CODENAME=bookworm\nID=debian\n', [own]: 'Types: deb' })).toEqual({
    ...PRESET,
    '/etc/apt/sources.list': list('bookworm'),
    [own]: '',
  });
});

test.each(['ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble', 'ID="alpine"', undefined])(
  '%j keeps its own sources',
  (release) => expect(fitted({ '/etc/os-release': release })).toEqual({ '/etc/pip.conf': 'pip' }),
);
