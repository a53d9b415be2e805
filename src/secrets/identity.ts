import { createPrivateKey, generateKeyPairSync, type JsonWebKey, type KeyObject } from 'node:crypto';
import { randomHex } from '../core/ids.ts';
import { KeptKey } from './kept-key.ts';
import type { Vault } from './vault.ts';

const ALGORITHM = 'ES256';
const LIFE_SECONDS = 300;
/** A verifier may allow this much for its clock. */
const LEEWAY_MS = 60_000;

export type PublicKey = Record<'kty' | 'crv' | 'x' | 'y' | 'kid' | 'alg' | 'use', string>;

interface SigningKeys {
  privateKey: JsonWebKey;
  publicKey: PublicKey;
  /** Tokens that these signed may still be valid. */
  retired: { publicKey: PublicKey; untilMs: number }[];
}

export interface Claims {
  project: string;
  sandbox: string;
  policy: string;
  /** Who chose the audience. */
  granted_by: 'policy' | 'caller';
}

const stillPublished = ({ untilMs }: { untilMs: number }): boolean => untilMs > Date.now();

async function makeKeys(previous?: SigningKeys): Promise<SigningKeys> {
  const privateKey = generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey.export({ format: 'jwk' });
  const { kty, crv, x, y } = privateKey as Required<JsonWebKey>;
  const untilMs = Date.now() + LIFE_SECONDS * 1000 + LEEWAY_MS;
  return {
    privateKey,
    publicKey: { kty, crv, x, y, kid: randomHex(16), alg: ALGORITHM, use: 'sig' },
    retired: previous ? [{ publicKey: previous.publicKey, untilMs }, ...previous.retired.filter(stillPublished)] : [],
  };
}

/** Short-lived JWTs that say which sandbox a request comes from, in the form of SPIFFE's JWT-SVID. */
export class IdentityTokens {
  readonly #keys: KeptKey<SigningKeys>;
  readonly #issuer: () => string;
  readonly #parsed = new WeakMap<SigningKeys, KeyObject>();

  constructor(vault: Vault, issuer: () => string) {
    this.#keys = new KeptKey(vault, 'identity', makeKeys);
    this.#issuer = issuer;
  }

  async mint(audience: string, claims: Claims): Promise<string> {
    const [{ SignJWT }, keys] = await Promise.all([import('jose/jwt/sign'), this.#keys.get()]);
    const key = this.#parsed.get(keys) ?? createPrivateKey({ key: keys.privateKey, format: 'jwk' });
    this.#parsed.set(keys, key);
    const iss = this.#issuer();
    const trustDomain = new URL(iss).hostname.replace(/[^\w.-]/g, '-');
    const sub = `spiffe://${trustDomain}/project/${claims.project}/sandbox/${claims.sandbox}`;
    const iat = Math.floor(Date.now() / 1000);
    return new SignJWT({ iss, sub, aud: audience, iat, exp: iat + LIFE_SECONDS, jti: randomHex(32), ...claims })
      .setProtectedHeader({ alg: ALGORITHM, typ: 'JWT', kid: keys.publicKey.kid })
      .sign(key);
  }

  async publicKeys(): Promise<PublicKey[]> {
    const keys = await this.#keys.get();
    return [keys, ...keys.retired.filter(stillPublished)].map(({ publicKey }) => publicKey);
  }

  async rotate(): Promise<void> {
    await this.#keys.rotate();
  }
}
