import type { Bytes } from './byte-reader.ts';

/** Names are of letters, digits, "-", "." and "/". Every failure is a `StockadeError` that names the place. */
export interface ObjectStore {
  /** For people. It holds no credential. */
  readonly place: string;
  /** Resolves when the object is durable. After a failure a part of it may be there, until it is removed. */
  put(name: string, bytes: Bytes, signal: AbortSignal): Promise<void>;
  /** Throws `not_found` if there is none. */
  get(name: string, signal: AbortSignal): Bytes;
  /** Also whatever a `put` that did not finish has left. It is no failure if there is nothing. */
  remove(name: string, signal: AbortSignal): Promise<void>;
}
