import { expect, test } from 'vitest';
import { GiB } from '../core/units.ts';
import { parseConfig } from './load.ts';
import { reloadedVolumes } from './volumes-section.ts';

const volumesOf = (text) => parseConfig(`volumes: ${text}`, '/etc/stockade.yaml').volumes;
const hostOf = (fields) => volumesOf(`{ host: { data: { ${fields} } } }`);

test('a size that is left out gives way to the one that is set', () => {
  expect(volumesOf('')).toEqual({ sizeBytes: 10 * GiB, maxSizeBytes: 100 * GiB, maxPerProject: 100, host: {} });
  expect(volumesOf('{ maxSize: 1GiB }')).toMatchObject({ sizeBytes: GiB, maxSizeBytes: GiB });
  expect(volumesOf('{ size: 200GiB }')).toMatchObject({ sizeBytes: 200 * GiB, maxSizeBytes: 200 * GiB });
});

test('a host directory is read-only unless it says otherwise', () => {
  expect(hostOf('path: /srv//data/, projects: [a]').host).toEqual({
    data: { path: '/srv/data', projects: ['a'], writable: false },
  });
});

test.each([
  ['{ size: 2GiB, maxSize: 1GiB }', 'volumes.size: expected at most maxSize, which is 1GiB'],
  ['{ size: 1MiB }', 'volumes.size: expected a size'],
  ['{ host: [/srv] }', 'volumes.host: expected a mapping from names to directories'],
  ['{ host: { a/b: { path: /srv, projects: [a] } } }', 'expected a name of letters'],
  ['{ host: { a: { path: srv, projects: [a] } } }', 'volumes.host.a.path: expected the absolute path'],
  ['{ host: { a: { path: /srv } } }', 'volumes.host.a.projects: expected a list of the projects'],
  ['{ host: { a: { path: /srv, projects: [a], size: 1GiB } } }', 'volumes.host.a.size: unknown key'],
])('%s is refused', (text, message) => {
  expect(() => volumesOf(text)).toThrow(message);
});

test('a reload narrows a host directory, and never adds, moves or opens one for writing', () => {
  const readOnly = hostOf('path: /a, projects: [p]');
  const writable = hostOf('path: /a, projects: [p, q], access: writable');
  expect(reloadedVolumes(writable, readOnly)).toEqual(readOnly);
  expect(reloadedVolumes(readOnly, writable)).toEqual(hostOf('path: /a, projects: [p, q]'));
  expect(reloadedVolumes(readOnly, volumesOf('')).host).toEqual({});
  expect(reloadedVolumes(volumesOf(''), readOnly).host).toEqual({});
  expect(reloadedVolumes(readOnly, hostOf('path: /b, projects: [p, q]'))).toEqual(readOnly);
});
