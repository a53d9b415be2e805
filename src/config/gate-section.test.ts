import { writeFileSync } from 'node:fs';
import { rootCertificates } from 'node:tls';
import { expect, test } from 'vitest';
import { fakeHost } from '../../test/support/fake-host.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { redacted } from '../core/sensitive.ts';
import { parseConfig } from './load.ts';

const gateOf = (text, env = {}) => parseConfig(text, 'stockade.yaml', env).gate;
const CAS = rootCertificates.slice(0, 7);
const bodies = (pems) => pems.map((pem) => pem.replace(/\s/g, ''));

test.each([
  ['http://me:p%40ss@Proxy:3128', { protocol: 'http', host: 'proxy', port: 3128, login: { sensitive: 'me:p@ss' } }],
  ['https://proxy.test/', { protocol: 'https', host: 'proxy.test', port: 443 }],
  ['socks5h://[::1]', { protocol: 'socks5', host: '::1', port: 1080 }],
  ['10.0.0.1:8080', { protocol: 'http', host: '10.0.0.1', port: 8080 }],
])('the proxy %s is read from the file and from the variable, in either case', (text, proxy) => {
  expect(gateOf(`gate: { proxy: "${text}" }`, { https_proxy: 'other:1' }).proxy).toEqual(proxy);
  expect(gateOf('', { https_proxy: text }).proxy).toEqual(proxy);
  expect(gateOf('', { HTTPS_PROXY: text }).proxy).toEqual(proxy);
});

test('"none" sets the variable aside, even one that cannot be read', () => {
  expect(gateOf('gate: { proxy: None }', { https_proxy: 'ftp://x' }).proxy).toBeUndefined();
});

test('no_proxy is read as other programs write it, unless the file has its own list', () => {
  const env = { https_proxy: 'proxy:1', NO_PROXY: '.A.test, *.b.test c.test:8080,,10.0.0.0/8,::1,<local>,*' };
  expect(gateOf('', env).noProxy).toEqual(['a.test', 'b.test', 'c.test', '10.0.0.0/8', '::1', '*']);
  expect(gateOf('gate: { noProxy: [d.test] }', env).noProxy).toEqual(['d.test']);
});

test('resolvers are addresses, with or without a port', () => {
  const { resolvers } = gateOf('gate: { resolvers: [10.0.0.53, "10.0.0.1:5353", "::1", "[::1]:54"] }');
  expect(resolvers).toEqual(['10.0.0.53', '10.0.0.1:5353', '::1', '[::1]:54']);
});

test.each([
  ['gate: { proxy: "ftp://me:hunter2@proxy" }', {}, 'gate.proxy: expected none, or an address'],
  ['gate: { proxy: "http://me:hunter2/x@proxy" }', {}, 'gate.proxy: expected'],
  ['', { https_proxy: 'socks4://me:hunter2@proxy' }, 'gate.proxy: it defaults to the variable https_proxy'],
  ['gate: { noProxy: [10.0.0.0/33] }', {}, 'gate.noProxy.0: expected a name'],
  ['gate: { noProxy: a.test }', {}, 'gate.noProxy: expected a list'],
  ['gate: { resolvers: [dns.test] }', {}, 'gate.resolvers.0: expected an IP address'],
])('%j with %j is refused, and no password is shown', (text, env, message) => {
  expect(() => gateOf(text, env)).toThrow(`stockade.yaml:1: ${message}`);
  expect(() => gateOf(text, env)).not.toThrow('hunter2');
});

function trusting(content, host) {
  const dir = scratchDirectory();
  writeFileSync(`${dir}/ca.pem`, content);
  return parseConfig('\ntrust: [./ca.pem]', `${dir}/stockade.yaml`, {}, host);
}

test("the gate trusts the file's CAs and those of the host's clients, each once, and takes no key along", () => {
  const files = {
    '/etc/ssl/certs/ca-certificates.crt': `${CAS[1]}\n${CAS[0]}`,
    '/node.pem': CAS[2],
    '/ssl.pem': CAS[3],
    '~/npm.pem': CAS[4],
    '/pip.pem': CAS[5],
    '~/.npmrc': `cafile=~/npm.pem\nca[]=${JSON.stringify(CAS[6])}`,
    '/etc/pip.conf': '[global]\ncert = /pip.pem',
  };
  const host = fakeHost(files, { NODE_EXTRA_CA_CERTS: '/node.pem', SSL_CERT_FILE: '/ssl.pem' });
  const own = `\ufeff# Ours\n${CAS[0]}\n-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n`;
  expect(bodies(trusting(own.replaceAll('\n', '\r\n'), host).gate.trust)).toEqual(bodies(CAS));
});

test.each([
  ['no certificate', 'hello', 'expected certificates in PEM'],
  ['a damaged one', CAS[0].replace('MII', 'AAA'), 'a certificate in this file is damaged'],
  ['one that is cut short', `${CAS[0]}\n${CAS[1].slice(0, 200)}`, 'a certificate in this file is damaged'],
])('a trusted file with %s is refused', (_, content, message) => {
  expect(() => trusting(content)).toThrow(`stockade.yaml:2: trust.0: ${message}`);
});

test('the record of a config holds no password, and stays small', () => {
  const env = { https_proxy: 'http://me:hunter2@proxy' };
  const host = fakeHost({ '/etc/ssl/certs/ca-certificates.crt': rootCertificates.join('\n') }, env);
  const names = Array.from({ length: 1000 }, (_, index) => `host${index}.test`);
  const text = `gate: { noProxy: [${names}] }\nregistries: { pip: { url: "https://me:hunter3@pip.test/simple" } }`;
  const config = parseConfig(text, 'stockade.yaml', env, host);
  expect(JSON.stringify(config)).toMatch(/hunter2.*hunter3/);
  const record = redacted(config);
  expect(record.gate.trust).toEqual({ count: new Set(rootCertificates).size, sha256: expect.any(String) });
  expect(JSON.stringify(record)).not.toMatch(/hunter/);
  expect(JSON.stringify(record).length).toBeLessThan(16_000);
});
