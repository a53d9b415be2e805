import { execFile } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { connect, createServer } from 'node:tls';
import { promisify } from 'node:util';
import { afterAll, afterEach, expect, test, vi } from 'vitest';
import { GateAuthority, LoopbackAuthority } from './authorities.ts';
import { certifyServer, newPrivateKey } from './certificates.ts';

const dir = mkdtempSync(`${tmpdir()}/stockade-test-`);
afterAll(() => rmSync(dir, { recursive: true }));
afterEach(() => vi.useRealTimers());

function memoryVault() {
  const values = new Map();
  return { values, kept: async (name) => values.get(name), keep: async (name, value) => void values.set(name, value) };
}

/** The strict checks are those that Python turns on from 3.13. */
async function opensslAccepts(root, { cert }, host) {
  writeFileSync(`${dir}/root.pem`, root);
  writeFileSync(`${dir}/chain.pem`, cert);
  const name = [/^[\d.]+$|:/.test(host) ? '-verify_ip' : '-verify_hostname', host];
  const args = ['verify', '-x509_strict', '-purpose', 'sslserver', '-auth_level', '2', ...name, '-CAfile', 'root.pem'];
  return promisify(execFile)('openssl', [...args, '-untrusted', 'chain.pem', 'chain.pem'], { cwd: dir }).then(
    () => true,
    ({ stderr }) => stderr,
  );
}

async function nodeAccepts(ca, leaf, servername) {
  const server = createServer(leaf, (socket) => socket.on('error', () => {}).end());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = connect({ host: '127.0.0.1', port: server.address().port, ca, servername });
  const accepted = await once(client, 'secureConnect').then(
    () => true,
    ({ code }) => code,
  );
  client.destroy();
  server.close();
  return accepted;
}

const LONG_NAME = `${'a'.repeat(63)}.${'b'.repeat(63)}.test`;

test.each(['api.test', LONG_NAME, 'under_score.test', '192.0.2.1', '2001:db8::1', '::1', '2001:db8::'])(
  'a leaf for %s passes strict checks',
  async (host) => {
    const authority = new GateAuthority(memoryVault());
    const leaf = await authority.issue(host);
    expect(await opensslAccepts(await authority.root(), leaf, host)).toBe(true);
    expect(await opensslAccepts(await authority.root(), leaf, 'other.test')).toMatch(/mismatch/);
  },
);

test('what is no host gets no leaf', async () => {
  await expect(new GateAuthority(memoryVault()).issue('*.test')).rejects.toThrow(/valid name/);
});

test('the CA is made once, on first use, and is the same after a restart', async () => {
  const vault = memoryVault();
  const authority = new GateAuthority(vault);
  expect(vault.values.size).toBe(0);
  const roots = await Promise.all([authority.root(), authority.root()]);
  expect(new Set([...roots, await new GateAuthority(vault).root()]).size).toBe(1);
});

test('a leaf is reused, and replaced well before it expires', async () => {
  const authority = new GateAuthority(memoryVault());
  const first = await authority.issue('api.test');
  expect(await authority.issue('api.test')).toBe(first);
  expect(Date.parse(new X509Certificate(first.cert).validFrom)).toBeLessThan(Date.now() - 3_600_000);
  vi.setSystemTime(first.notAfterMs - 3_600_000);
  expect((await authority.issue('api.test')).notAfterMs).toBeGreaterThan(first.notAfterMs);
});

test('after rotations, a leaf is accepted by the new root and by each of the four before it', async () => {
  const authority = new GateAuthority(memoryVault());
  const roots = [await authority.root()];
  authority.onRotate(async () => void roots.unshift(await authority.root()));
  await authority.issue('api.test');
  for (let count = 0; count < 5; count++) await authority.rotate();
  const leaf = await authority.issue('api.test');
  expect(new Set(roots).size).toBe(6);
  for (const root of roots.slice(0, 5)) {
    expect(await opensslAccepts(root, leaf, 'api.test')).toBe(true);
    expect(await nodeAccepts(root, leaf, 'api.test')).toBe(true);
  }
  expect(await nodeAccepts(roots[5], leaf, 'api.test')).toMatch(/UNABLE_TO/);
});

test('the loopback CA vouches for loopback, and cannot for anything else', async () => {
  const vault = memoryVault();
  const leaf = await new LoopbackAuthority(vault).issue();
  for (const host of ['localhost', '127.0.0.1', '::1', 'sbx.localhost', '80-s1.sbx.localhost'])
    expect(await opensslAccepts(leaf.root, leaf, host)).toBe(true);
  expect(await nodeAccepts(leaf.root, leaf, '80-s1.sbx.localhost')).toBe(true);
  for (const host of ['bank.test', 'notlocalhost', '192.0.2.1', '2001:db8::1']) {
    const cert = await certifyServer(vault.values.get('loopback-ca'), newPrivateKey(), [host], Date.now() + 60_000);
    expect(await opensslAccepts(leaf.root, { cert }, host)).toMatch(/permitted subtree violation/);
  }
});
