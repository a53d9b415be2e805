import { randomBytes } from 'node:crypto';
import { StockadeError } from '../core/errors.ts';

export interface JoinToken {
  /** SHA-256 of the cluster's CA, by which a machine knows the control plane before it tells it the secret. */
  fingerprint: string;
  secret: string;
}

export const newSecret = (): string => randomBytes(32).toString('hex');

export const formatJoinToken = ({ fingerprint, secret }: JoinToken): string => `swt1_${fingerprint}_${secret}`;

export function parseJoinToken(text: string): JoinToken {
  const [, fingerprint, secret] = /^swt1_([0-9a-f]{64})_([0-9a-f]{64})$/.exec(text.trim()) ?? [];
  if (fingerprint && secret) return { fingerprint, secret };
  throw new StockadeError('invalid_argument', 'That is not a whole token for a worker', {
    hint: 'Make one with "stockade workers token".',
  });
}
