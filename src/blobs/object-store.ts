import { StockadeError } from '../core/errors.ts';
import type { Bytes } from './byte-reader.ts';

/** What a store is for, in the words of its errors. */
export interface Purpose {
  name: string;
  /** Of the config. */
  section: string;
}

export const COLD_STORAGE: Purpose = { name: 'cold storage', section: 'coldStorage' };

/** Both ends are included. */
export interface ByteRange {
  start: number;
  end: number;
}

export function noObject({ name: purpose }: Purpose, place: string, name: string): StockadeError {
  return new StockadeError('not_found', `${capitalised(purpose)} in ${place} has no object ${name}`);
}

export const capitalised = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

/** Names are of letters, digits, "-", "." and "/". Every failure is a `StockadeError` that names the place. */
export interface ObjectStore {
  /** For people. It holds no credential. */
  readonly place: string;
  /** Resolves when the object is durable. After a failure a part of it may be there, until it is removed. */
  put(name: string, bytes: Bytes, signal: AbortSignal): Promise<void>;
  /** Throws `not_found` if there is none. */
  get(name: string, signal: AbortSignal, range?: ByteRange): Bytes;
  /** Also whatever a `put` that did not finish has left. It is no failure if there is nothing. */
  remove(name: string, signal: AbortSignal): Promise<void>;
}
