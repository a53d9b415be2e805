import { StockadeError } from '../core/errors.ts';
import { sha256 } from '../core/ids.ts';
import type { Tables } from '../store/tables.ts';

export type EntryRow = Tables['audit_entries'];

/** An entry with its payload, unless that is gone. `erased_by` names the entry that is said to account for that. */
export type WholeEntry = EntryRow & { salt: string | null; payload: string | null; erased_by?: number };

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

export const ERASURE = 'audit.erase';

/** Holds each erased payload to its word: the entry that it names must be an erasure of the same sandbox's log. */
export class ErasureCheck {
  readonly #owed = new Map<number, Pick<EntryRow, 'seq' | 'project' | 'sandbox'>>();
  #erased = 0;
  #reached = 0;

  /** Undefined for none. An entry that is taken twice counts once. */
  get erased(): number | undefined {
    return this.#erased || undefined;
  }

  /** Gives the place of an entry whose payload is gone with nothing to account for it. */
  take({ seq, type, project, sandbox, salt, payload, erased_by: by }: WholeEntry): number | undefined {
    const isSame = (other: Pick<EntryRow, 'project' | 'sandbox'>): boolean =>
      other.sandbox === sandbox && other.project === project;
    const owed = this.#owed.get(seq);
    this.#owed.delete(seq);
    if (owed && !(type === ERASURE && isSame(owed))) return owed.seq;
    if (typeof salt === 'string' && payload !== null) return undefined;
    if (typeof by !== 'number' || by <= seq || type === ERASURE || sandbox === null) return seq;
    const first = this.#owed.get(by) ?? { seq, project, sandbox };
    this.#owed.set(by, first);
    if (seq > this.#reached) this.#erased++;
    this.#reached = Math.max(this.#reached, seq);
    return isSame(first) ? undefined : seq;
  }
}

/** What is wrong with `entry` as the one that follows `head`, if anything. `noted` are heads that were kept elsewhere. */
export function faultOf(head: Head, entry: WholeEntry, noted: Head[], erasures: ErasureCheck): string | undefined {
  const { seq, hash, salt, payload } = entry;
  if (seq !== head.seq + 1) return `Entry ${head.seq + 1} is missing: the next one is ${seq}`;
  if (hash !== hashEntry(head.hash, entry)) return `Entry ${seq} has been changed`;
  const missing = erasures.take(entry);
  if (missing !== undefined) return `The payload of entry ${missing} is missing, and no erasure of it is on record`;
  if (typeof salt === 'string' && payload !== null && hashPayload(salt, payload) !== entry.payload_hash)
    return `The payload of entry ${seq} has been changed`;
  return conflictOf(entry, noted);
}

export function conflictOf({ seq, hash }: Head, noted: Head[]): string | undefined {
  if (!noted.some((head) => head.seq === seq && head.hash !== hash)) return undefined;
  return `Entry ${seq} is not the one that was noted: the log has been rewritten`;
}

/** What is wrong with a chain that ends at `head`, if anything. */
export function shortfallOf(head: Head, noted: Head[]): string | undefined {
  const reached = Math.max(0, ...noted.map(({ seq }) => seq));
  if (reached <= head.seq) return undefined;
  return `The log ends at entry ${head.seq}, but had reached ${reached}: its end has been cut off`;
}

/** A head from before the first entry that is left can be neither confirmed nor refuted. */
export function requireCheckable(start: Head, noted: Head[]): void {
  const early = noted.find(({ seq }) => seq < start.seq);
  if (!early) return;
  throw new StockadeError(
    'invalid_argument',
    `Entry ${early.seq} cannot be checked: the first here is ${start.seq + 1}`,
    {
      hint: 'Give a later head.',
    },
  );
}

export interface Verification {
  ok: boolean;
  /** How many hold. */
  entries: number;
  /** How many of them have had their payloads erased, if any. */
  erased?: number;
  /** The signed place after which they begin. It is 0 for a log that has all its entries. */
  after: number;
  /** The last entry that holds. */
  head: Head;
  problem?: string;
}
