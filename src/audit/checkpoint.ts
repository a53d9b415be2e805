import { sign, verify } from 'node:crypto';
import { parsePublicKey } from '../core/ed25519.ts';
import { type Head, WRITER } from './chain.ts';
import type { Selection } from './query.ts';
import type { SigningKey } from './signing-key.ts';

/** A signed statement that a writer's chain passes through a head. The kind is signed too, so none can pass for another. */
export interface Checkpoint extends Head {
  /**
   * `head`: the log reaches at least this far. `mark`: it had by then. `anchor`: all up to here was pruned.
   * `start` and `end` enclose an export, or a batch for the sink.
   */
  checkpoint: 'head' | 'mark' | 'anchor' | 'start' | 'end';
  writer: string;
  at: number;
  key: string;
  /** Of a head: the server stopped here, so nothing may follow. */
  sealed?: true;
  /** Of an anchor: the keys that signed before this one, each with the last entry that it may speak for. */
  formerKeys?: Record<string, number>;
  /** Of a start: an earlier batch leads up to it. */
  continues?: true;
  /** Of a start: only the entries that match are there. */
  filter?: Selection;
  /** Of an end: the SHA-256 of all lines from the start on. */
  digest?: string;
  /** Of an end: what the server found wrong with the chain behind a filtered export. */
  problem?: string;
}

/** Keeps these signatures from meaning anything to another user of the key. */
const CONTEXT = 'stockade-audit-1\n';

/** Gives one line of JSON. The signature is its last member, and covers the text before it. */
export function signCheckpoint(
  key: SigningKey,
  checkpoint: Checkpoint['checkpoint'],
  { seq, hash }: Head,
  more: Partial<Checkpoint> = {},
): string {
  const fields = { checkpoint, writer: WRITER, seq, hash, at: Date.now(), ...more, key: key.publicText };
  const signed = JSON.stringify(fields).slice(0, -1);
  return `${signed},"signature":"${sign(null, Buffer.from(CONTEXT + signed), key.privateKey).toString('hex')}"}`;
}

/** Undefined unless the key that the line names has signed it. Whether to trust that key is the caller's to decide. */
export function readCheckpoint(line: string): Checkpoint | undefined {
  const [, signed, key = '', signature = ''] =
    /^(.*,"key":"([^"]{60})"),"signature":"([0-9a-f]{128})"\}$/s.exec(line) ?? [];
  const publicKey = parsePublicKey(key);
  if (!publicKey || !verify(null, Buffer.from(CONTEXT + signed), publicKey, Buffer.from(signature, 'hex')))
    return undefined;
  try {
    return JSON.parse(`${signed}}`);
  } catch {
    return undefined;
  }
}
