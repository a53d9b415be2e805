// This file is slow to load. Import it when a certificate is first needed.
import 'reflect-metadata';
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import * as x509 from '@peculiar/x509';
import { randomHex } from '../core/ids.ts';

/** PEM. */
export interface Root {
  key: string;
  cert: string;
}

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const DAY_MS = 86_400_000;
const ROOT_LIFE_MS = 20 * 365 * DAY_MS;
/** For clocks that are behind. */
const BACKDATED_MS = DAY_MS;
const MAX_COMMON_NAME_LENGTH = 64;

const der = (tag: string, hex: string): string => tag + (hex.length / 2).toString(16).padStart(2, '0') + hex;

/** RFC 5280, 4.2.1.10: only `localhost` and names under it, 127.0.0.0/8 and ::1. The library has no class for it. */
function loopbackOnly(): x509.Extension {
  const permitted = [
    der('82', Buffer.from('localhost').toString('hex')),
    der('87', '7f000000ff000000'),
    der('87', `${'00'.repeat(15)}01${'ff'.repeat(16)}`),
  ];
  const subtrees = permitted.map((name) => der('30', name)).join('');
  return new x509.Extension('2.5.29.30', true, Buffer.from(der('30', der('a0', subtrees)), 'hex'));
}

const authorityExtensions = (): x509.Extension[] => [
  new x509.BasicConstraintsExtension(true, undefined, true),
  new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
];

const publicKeyOf = (key: string): x509.PublicKey =>
  new x509.PublicKey(createPublicKey(key).export({ type: 'spki', format: 'der' }));

interface Party {
  name: x509.Name;
  /** A subject's may be a public one. */
  key: string;
  /** Programs derive it in different ways, and an issuer is looked for by the one that its own certificate has. */
  keyId?: string;
}

function partyOf({ key, cert }: Root): Party {
  const certificate = new x509.X509Certificate(cert);
  return {
    key,
    name: certificate.subjectName,
    keyId: certificate.getExtension(x509.SubjectKeyIdentifierExtension)?.keyId,
  };
}

const BY_CURVE: Record<string, typeof ALGORITHM> = {
  prime256v1: ALGORITHM,
  secp384r1: { name: 'ECDSA', namedCurve: 'P-384', hash: 'SHA-384' },
  secp521r1: { name: 'ECDSA', namedCurve: 'P-521', hash: 'SHA-512' },
};

/** Undefined for a key that cannot sign here. */
export function signingAlgorithmOf(key: KeyObject): { name: string; hash: string } | undefined {
  if (key.asymmetricKeyType === 'rsa') return { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256' };
  return BY_CURVE[key.asymmetricKeyDetails?.namedCurve ?? ''];
}

async function certify(subject: Party, issuer: Party, notAfterMs: number, more: x509.Extension[]): Promise<string> {
  const publicKey = publicKeyOf(subject.key);
  const issuerKey = createPrivateKey(issuer.key);
  const algorithm = signingAlgorithmOf(issuerKey) ?? ALGORITHM;
  const pkcs8 = issuerKey.export({ type: 'pkcs8', format: 'der' });
  const certificate = await x509.X509CertificateGenerator.create({
    // The first digit keeps the number positive, and its encoding the shortest.
    serialNumber: `4${randomHex(31)}`,
    subject: subject.name,
    issuer: issuer.name,
    notBefore: new Date(Date.now() - BACKDATED_MS),
    notAfter: new Date(notAfterMs),
    publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', pkcs8, algorithm, false, ['sign']),
    signingAlgorithm: algorithm,
    extensions: [
      ...more,
      await x509.SubjectKeyIdentifierExtension.create(publicKey),
      issuer.keyId
        ? new x509.AuthorityKeyIdentifierExtension(issuer.keyId)
        : await x509.AuthorityKeyIdentifierExtension.create(publicKeyOf(issuer.key)),
    ],
  });
  return `${certificate.toString('pem')}\n`;
}

export function newPrivateKey(): string {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: ALGORITHM.namedCurve });
  return privateKey.export({ type: 'pkcs8', format: 'pem' }) as string;
}

/** Its name is unique, since clients look for an issuer by name. */
export async function makeRoot(purpose: 'gate' | 'loopback'): Promise<Root> {
  const self = { key: newPrivateKey(), name: new x509.Name(`O=Stockade, CN=Stockade ${purpose} CA ${randomHex(8)}`) };
  const serversOnly = new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]);
  const extensions = [...authorityExtensions(), ...(purpose === 'loopback' ? [loopbackOnly(), serversOnly] : [])];
  return { key: self.key, cert: await certify(self, self, Date.now() + ROOT_LIFE_MS, extensions) };
}

/** With this, whoever trusts `previous` accepts what `next` signs. */
export function crossCertify(next: Root, previous: Root): Promise<string> {
  return certify(partyOf(next), partyOf(previous), Date.now() + ROOT_LIFE_MS, authorityExtensions());
}

export function certifyServer(root: Root, key: string, hosts: string[], notAfterMs: number): Promise<string> {
  const commonNames = hosts.slice(0, 1).filter(({ length }) => length <= MAX_COMMON_NAME_LENGTH);
  const name = new x509.Name([{ O: ['Stockade'] }, ...commonNames.map((host) => ({ CN: [host] }))]);
  return certify({ key, name }, partyOf(root), notAfterMs, [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
    new x509.SubjectAlternativeNameExtension(
      hosts.map((value) => ({ type: isIP(value) ? 'ip' : 'dns', value }) as const),
    ),
  ]);
}

/** For a client that is known by its `uri`. Only with a `host` can it be a server too. */
export function certifyPeer(
  root: Root,
  publicKey: string,
  { uri, host }: { uri: string; host?: string },
  notAfterMs: number,
): Promise<string> {
  const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
  return certify({ key: publicKey, name: new x509.Name('O=Stockade, OU=Cluster') }, partyOf(root), notAfterMs, [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension(host ? [clientAuth, serverAuth] : [clientAuth]),
    new x509.SubjectAlternativeNameExtension([
      { type: 'url', value: uri },
      ...(host ? [{ type: 'dns', value: host } as const] : []),
    ]),
  ]);
}
