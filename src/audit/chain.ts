import { sha256 } from '../core/ids.ts';
import type { Tables } from '../store/tables.ts';

export type EntryRow = Tables['audit_entries'];

/** The last entry of a chain. One kept outside the database shows if the end has been cut off. */
export interface Head {
  seq: number;
  hash: string;
}

export const EMPTY_CHAIN: Head = { seq: 0, hash: '0'.repeat(64) };

/** One chain for each writer. A single machine has one. */
export const WRITER = 'local';

/** The salt keeps an erased payload from being guessed. Its length keeps text from being moved between the two. */
export function hashPayload(salt: string, payload: string): string {
  return sha256(`${salt.length}:${salt}${payload}`);
}

export function hashEntry(previous: string, entry: Omit<EntryRow, 'hash'>): string {
  const { writer, seq, at, type, project, sandbox, actor, payload_hash } = entry;
  return sha256(JSON.stringify([previous, writer, seq, at, type, project, sandbox, actor, payload_hash]));
}
