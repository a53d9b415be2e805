import { createPrivateKey, hkdfSync, type KeyObject } from 'node:crypto';
import { publicKeyText } from '../core/ed25519.ts';
import { StockadeError } from '../core/errors.ts';
import type { Sensitive } from '../core/sensitive.ts';
import type { KeySettings } from './signing-key.ts';

interface GivenKeys {
  audit: KeySettings;
  secrets: { masterKey?: Sensitive; previousMasterKey?: Sensitive };
}

/** RFC 8410: all of an Ed25519 key in PKCS #8 but its 32 bytes. */
const PKCS8_START = Buffer.from('302e020100300506032b657004220420', 'hex');

function derivedFrom({ sensitive }: Sensitive): KeyObject {
  const seed = hkdfSync('sha256', Buffer.from(sensitive, 'hex'), '', 'stockade audit signing key', 32);
  return createPrivateKey({ key: Buffer.concat([PKCS8_START, Buffer.from(seed)]), format: 'der', type: 'pkcs8' });
}

/** A key that a replica made would go with it. So the master key must be given, and the signing key follows from it unless it is given too. */
export function clusterKeys({ audit, secrets }: GivenKeys): Required<KeySettings> {
  const { masterKey, previousMasterKey } = secrets;
  if (!masterKey) {
    throw new StockadeError('invalid_argument', 'A replica keeps no files, so it must be given the master key', {
      hint: 'Make one with "openssl rand -hex 32", and give it to all replicas in STOCKADE_MASTER_KEY or secrets.masterKeyFile.',
    });
  }
  const { signingKey, formerKeys = [] } = audit;
  if (signingKey) return { signingKey, formerKeys };
  return {
    signingKey: { sensitive: String(derivedFrom(masterKey).export({ type: 'pkcs8', format: 'pem' })) },
    formerKeys: previousMasterKey ? [...formerKeys, publicKeyText(derivedFrom(previousMasterKey))] : formerKeys,
  };
}
