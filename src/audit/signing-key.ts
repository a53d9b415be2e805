import { generateKeyPairSync, type KeyObject } from 'node:crypto';
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { parsePrivateKey, publicKeyText } from '../core/ed25519.ts';
import { StockadeError } from '../core/errors.ts';
import type { Sensitive } from '../core/sensitive.ts';

export interface KeySettings {
  /** PEM. Without it, the server keeps a key of its own beside the log. */
  signingKey?: Sensitive;
  /** Public keys that the operator says signed this log before. */
  formerKeys?: string[];
}

export interface SigningKey {
  privateKey: KeyObject;
  publicText: string;
}

function ownKey(path: string): string {
  if (!existsSync(path)) {
    const pem = generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' });
    writeFileSync(`${path}.new`, pem, { mode: 0o600, flush: true });
    renameSync(`${path}.new`, path);
  }
  return readFileSync(path, 'utf8');
}

export function loadSigningKey(stateDir: string, { signingKey }: KeySettings): SigningKey {
  const path = `${stateDir}/audit.key`;
  const privateKey = parsePrivateKey(signingKey?.sensitive ?? ownKey(path));
  if (privateKey) return { privateKey, publicText: publicKeyText(privateKey) };
  throw new StockadeError('invalid_argument', `${path} holds no Ed25519 key`, {
    hint: 'Restore it, or delete it to have a new one made.',
  });
}
