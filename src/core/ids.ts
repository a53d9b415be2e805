import { hash, randomUUID, timingSafeEqual } from 'node:crypto';

export type SandboxId = string & { readonly brand: 'SandboxId' };

/** Hex digits from the random parts of UUIDs, which Node draws in batches: far cheaper than `randomBytes`. */
export function randomHex(digits: number): string {
  let hex = '';
  while (hex.length < digits) {
    const uuid = randomUUID();
    hex += uuid.slice(0, 8) + uuid.slice(24);
  }
  return hex.slice(0, digits);
}

/** E2B's clients put the id in a host name and split that on `-`, so it holds letters and digits only. */
export function newSandboxId(): SandboxId {
  return `s${randomHex(19)}` as SandboxId;
}

export function isSandboxId(text: string): text is SandboxId {
  return /^s[0-9a-f]{19}$/.test(text);
}

export const API_KEY_PATTERN = /^e2b_[0-9a-f]{16,128}$/;

export function newApiKey(): string {
  return `e2b_${randomHex(40)}`;
}

export function sha256(data: string | Buffer): string {
  return hash('sha256', data);
}

/** Takes a time that depends on the lengths alone. */
export function sameSecret(given: string, expected: string): boolean {
  const a = Buffer.from(given);
  const b = Buffer.from(expected);
  return a.length === b.length && timingSafeEqual(a, b);
}
