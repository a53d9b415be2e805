import { expect, test } from 'vitest';
import { GiB } from '../core/units.ts';
import { parseConfig } from './load.ts';

const imagesOf = (text) => parseConfig(`images: ${text}`, 'stockade.yaml', {}).images;

test('by default no host is listed', () => {
  expect(imagesOf('')).toEqual({ hosts: [], maxBytes: 32 * GiB, recheckMs: 600_000 });
});

test.each([
  ['"127.0.0.1:5000": { plainHttp: true }', { name: '127.0.0.1:5000', via: { host: '127.0.0.1', port: 5000 } }],
  ['LocalHost: { plainHttp: true }', { name: 'localhost', port: 80, via: { host: '127.0.0.1', port: 80 } }],
  ['"Registry.Corp:443":', { name: 'registry.corp', port: 443, plainHttp: false }],
  ['docker.io: { via: "10.0.0.7:5000" }', { host: 'registry-1.docker.io', via: { host: '10.0.0.7', port: 5000 } }],
])('the host %s is read', (text, host) => expect(imagesOf(`{ hosts: { ${text} } }`).hosts).toMatchObject([host]));

test('only a private address pins itself', () => {
  const { hosts } = imagesOf('{ hosts: { "100.128.7.1": {}, registry.corp: {} } }');
  expect(hosts.map(({ via }) => via)).toEqual([undefined, undefined]);
});

test.each([
  ['{ hosts: [registry.corp] }', 'expected a mapping'],
  ['{ hosts: { "http://registry.corp": {} } }', 'expected a host'],
  ['{ hosts: { "*.corp": {} } }', 'expected a host'],
  ['{ hosts: { "169.254.169.254": {} } }', 'only "via"'],
  ['{ hosts: { a.corp: { via: 10.0.0.7 } } }', 'a host and a port'],
  ['{ hosts: { a.corp: {}, "A.corp:443": {} } }', 'listed twice'],
  ['{ hosts: { a.corp: { insecure: true } } }', 'unknown key'],
  ['{ maxSize: 5 }', 'a size with its unit'],
])('%s is refused', (text, why) => expect(() => imagesOf(text)).toThrow(why));
