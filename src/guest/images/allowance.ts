import type { ArchiveLimits } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';

const DEFAULT_MAX_ENTRIES = 1_000_000;
/** The size of an inode. */
const BYTES_PER_ENTRY = 256;

/** What an archive may still unpack to. A header is charged for its content before any of that is read. */
export class Allowance {
  entries = 0;
  bytes = 0;
  readonly #maxBytes: number;
  readonly #maxEntries: number;

  constructor({ maxBytes, maxEntries = DEFAULT_MAX_ENTRIES }: ArchiveLimits) {
    this.#maxBytes = maxBytes;
    this.#maxEntries = maxEntries;
  }

  spend(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes <= this.#maxBytes) return;
    throw new StockadeError(
      'too_large',
      `The archive unpacks to more than its limit of ${formatBytes(this.#maxBytes)}`,
    );
  }

  spendEntry(): void {
    this.spend(BYTES_PER_ENTRY);
    if (++this.entries <= this.#maxEntries) return;
    throw new StockadeError('too_large', `The archive has more than its limit of ${this.#maxEntries} entries`);
  }
}
