import { sha256 } from './ids.ts';

/** Marks a value of the config that must reach no log, store or reply. It stays plain data. */
export interface Sensitive {
  sensitive: string;
}

const MAX_LISTED = 200;

const isPem = (value: unknown): boolean => typeof value === 'string' && value.startsWith('-----BEGIN CERTIFICATE');

function recordable(key: string, value: unknown): unknown {
  if (key === 'sensitive') return '(hidden)';
  if (isPem(value)) return { sha256: sha256(value as string) };
  if (!Array.isArray(value) || (value.length <= MAX_LISTED && !isPem(value[0]))) return value;
  return { count: value.length, sha256: sha256(JSON.stringify(value.map(redacted))) };
}

/** A copy that is fit to record. Certificates and long lists become digests, which still show a change. */
export function redacted(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value, recordable) ?? 'null');
}
