import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { connect, createServer } from 'node:tls';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { makeCa, P256 } from '../../test/support/leader.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { ClusterAuthority } from './authority.ts';
import { formatJoinToken, parseJoinToken } from './join-token.ts';
import { newKeyPair } from './key-pair.ts';
import { contextOf, peerOf, towardsReplica } from './peers.ts';
import { ReplicaTls } from './replica-tls.ts';

const newCa = (args) => makeCa(`${scratchDirectory()}/ca-${Math.random()}`, args);

async function credentials(authority, role, name = 'one') {
  const { privateKey: key, publicKey } = newKeyPair();
  return { key, ...(await authority.issue({ role, name, publicKey })) };
}

/** What the server says, or how the handshake failed. */
async function hear(server, options) {
  if (!server.listening) await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return text(connect({ host: '127.0.0.1', port: server.address().port, ...options })).catch(({ code }) => code);
}

async function relayOf(authority) {
  const tls = await ReplicaTls.start(authority, 'fd00::1', () => {});
  onTestFinished(() => tls.close());
  return { tls, server: tls.serveReplicas((socket) => socket.end(`hello, ${peerOf(socket).role}`)) };
}

test.each([
  ['RSA', () => ['-newkey', 'rsa:2048']],
  ['P-384', () => ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-384']],
  [
    'a key id of its own making',
    () => [...P256, '-addext', 'subjectKeyIdentifier=0102', '-addext', 'authorityKeyIdentifier=none'],
  ],
  [
    'an issuer that is not listed',
    (root = `${scratchDirectory()}/root`) => makeCa(root) && [...P256, '-CA', `${root}.crt`, '-CAkey', `${root}.key`],
  ],
])('replicas know each other under a CA with %s', async (_, args) => {
  const { tls, server } = await relayOf(ClusterAuthority.open(newCa(args())));
  expect(await hear(server, tls.clientOptions())).toBe('hello, replica');
});

test("a worker's certificate passes neither for a replica's nor for a server's, whatever its name", async () => {
  const authority = ClusterAuthority.open(newCa());
  const { tls, server } = await relayOf(authority);
  for (const name of ['one', 'replica.stockade.invalid', 'x, DNS:replica.stockade.invalid']) {
    const worker = await credentials(authority, 'worker', name);
    expect(await hear(server, towardsReplica(worker))).not.toContain('hello');
    const posing = createServer(contextOf(worker), (socket) => socket.end('hello'));
    expect(await hear(posing, tls.clientOptions())).toBe('INVALID_PURPOSE');
  }
});

test("another CA's replica is not admitted", async () => {
  const authority = ClusterAuthority.open(newCa());
  const stranger = await credentials(ClusterAuthority.open(newCa()), 'replica');
  const client = towardsReplica({ ...stranger, trust: authority.trust });
  expect(await hear((await relayOf(authority)).server, client)).not.toContain('hello');
});

test('during a change of CA both are trusted, and the one with the key signs', async () => {
  const [former, next] = [newCa(), newCa()];
  const both = former.certificate + next.certificate;
  const [old, changed, done] = [{ ...former, certificate: both }, { ...next, certificate: both }, next].map((ca) =>
    ClusterAuthority.open(ca),
  );
  expect(changed.fingerprint).toBe(done.fingerprint);
  const client = towardsReplica(await credentials(old, 'replica'));
  expect(await hear((await relayOf(changed)).server, client)).toBe('hello, replica');
  expect(await hear((await relayOf(done)).server, client)).not.toContain('hello');
});

test('a CA or a key that cannot serve is refused, with the reason', async () => {
  const ca = newCa();
  const cases = [
    [{ ...ca, key: newCa().key }, 'goes with its key'],
    [{ ...ca, key: { sensitive: 'nonsense' } }, 'not PEM'],
    [newCa(['-newkey', 'rsa:1024']), '2048 bits'],
    [newCa([...P256, '-addext', 'basicConstraints=CA:FALSE']), "not a CA's"],
  ];
  for (const [given, reason] of cases) expect(() => ClusterAuthority.open(given)).toThrow(reason);
  const other = generateKeyPairSync('ed25519').publicKey.export({ type: 'spki', format: 'pem' });
  for (const publicKey of ['nonsense', other])
    await expect(ClusterAuthority.open(ca).issue({ role: 'worker', name: 'a', publicKey })).rejects.toThrow('P-256');
});

test('a token is read back whole, and one that was cut short is refused', () => {
  const hex = fc.uint8Array({ minLength: 32, maxLength: 32 }).map((bytes) => Buffer.from(bytes).toString('hex'));
  fc.assert(
    fc.property(fc.record({ fingerprint: hex, secret: hex }), fc.nat(133), (token, length) => {
      expect(parseJoinToken(`${formatJoinToken(token)}\n`)).toEqual(token);
      expect(() => parseJoinToken(formatJoinToken(token).slice(0, length))).toThrow('not a whole token');
    }),
  );
});
