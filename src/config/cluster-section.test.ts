import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { useAuthority } from '../../test/support/upstream.ts';
import { redacted } from '../core/sensitive.ts';
import { parseConfig } from './load.ts';

const { path, pem } = useAuthority();
const KEYS = { AWS_ACCESS_KEY_ID: 'id', AWS_SECRET_ACCESS_KEY: 'made-up' };
const ENV = { ...KEYS, STOCKADE_DATABASE_URL: 'postgres://user:made-up@database/stockade' };
const LEAST = { s3: { url: 'https://b.example.com' }, ca: { certificateFile: 'ca.pem', keyFile: 'ca.key' } };
const read = (more, env = ENV) =>
  parseConfig(JSON.stringify({ cluster: { ...LEAST, ...more } }), `${dirname(path)}/s.yaml`, env).cluster;

test('the variables alone make no cluster', () => {
  expect(parseConfig('', '/s.yaml', ENV).cluster).toBeUndefined();
});

test('it has defaults, and its secrets are never recorded', () => {
  const settings = read({});
  expect(settings).toMatchObject({ workerPort: 7374, leaseMs: 20_000, ca: { certificate: pem } });
  expect(settings.ca.key.sensitive).toBe(readFileSync(`${dirname(path)}/ca.key`, 'utf8'));
  expect(JSON.stringify(redacted(settings))).not.toMatch(/made-up|PRIVATE/);
});

test.each([
  [{}, 'or the variable STOCKADE_DATABASE_URL', KEYS],
  [{}, /^(?!.*made-up).*a URL such as/, { ...KEYS, STOCKADE_DATABASE_URL: 'mysql://user:made-up@database' }],
  [{ ca: { certificateFile: 'ca.pem' } }, 'cluster.ca.keyFile'],
  [{ ca: { certificateFile: 'ca.key', keyFile: 'ca.key' } }, 'expected certificates in PEM'],
  [{ workerUrl: 'stockade.example.com' }, 'a host and a port'],
  [{ lease: '10ms' }, 'cluster.lease'],
  [{ pods: { namespace: 'workers' } }, 'cluster.pods.serviceAccount'],
])('%j is refused', (more, message, env = ENV) => {
  expect(() => read(more, env)).toThrow(message);
});
