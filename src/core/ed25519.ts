import { createPrivateKey, createPublicKey, type KeyObject } from 'node:crypto';

/** A public key on one line: the base64 of its SPKI, which is also the middle line of its PEM. */
export function publicKeyText(key: KeyObject): string {
  const publicKey = key.type === 'public' ? key : createPublicKey(key);
  return publicKey.export({ type: 'spki', format: 'der' }).toString('base64');
}

function ed25519(read: () => KeyObject): KeyObject | undefined {
  try {
    const key = read();
    return key.asymmetricKeyType === 'ed25519' ? key : undefined;
  } catch {
    return undefined;
  }
}

/** From PEM, or from its middle line alone. */
export function parsePublicKey(text: string): KeyObject | undefined {
  const key = Buffer.from(text.replace(/-----(BEGIN|END) PUBLIC KEY-----|\s/g, ''), 'base64');
  return ed25519(() => createPublicKey({ key, format: 'der', type: 'spki' }));
}

/** From PEM. With no passphrase given, OpenSSL would ask for one on the terminal. */
export function parsePrivateKey(pem: string): KeyObject | undefined {
  return ed25519(() => createPrivateKey({ key: pem, passphrase: '' }));
}
