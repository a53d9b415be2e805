import { StockadeError } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';

export const MAX_OBJECTS = 10_000;

export interface Totals {
  bytes: number;
  count: number;
}

export interface Upload {
  key: string;
  /** As many as it has announced or sent. */
  bytes: number;
  /** The size of the object that it will take the place of. One upload of a key at most has it. */
  replaces?: number;
  /** Set if all the session's objects were deleted meanwhile. */
  isVoid?: boolean;
}

/** One session's uploads that are under way. Whichever of them end, and in whatever order, its limits hold. */
export class Uploads {
  readonly #open = new Set<Upload>();

  get isEmpty(): boolean {
    return this.#open.size === 0;
  }

  /** `storedBytes` is the size of the object that has this key now. */
  begin(key: string, storedBytes: number | undefined, kept: Totals): Upload {
    const isFirst = ![...this.#open].some((other) => other.key === key && other.replaces !== undefined);
    const upload = { key, bytes: 0, replaces: isFirst ? storedBytes : undefined };
    if (upload.replaces === undefined && kept.count + this.pending().count >= MAX_OBJECTS) {
      throw new StockadeError('too_large', `A session may keep ${MAX_OBJECTS} objects`, {
        hint: 'Delete some, or put many files in one archive.',
      });
    }
    this.#open.add(upload);
    return upload;
  }

  /** One that is no larger than what it replaces always fits, even if the quota has been lowered. */
  grow(upload: Upload, bytes: number, kept: Totals, quotaBytes: number): void {
    const more = chargeOf({ ...upload, bytes }) - chargeOf(upload);
    const used = kept.bytes + this.pending().bytes;
    if (more > 0 && used + more > quotaBytes) {
      const left = formatBytes(Math.max(0, quotaBytes - used + chargeOf(upload)) + (upload.replaces ?? 0));
      const message = `The object does not fit in the session's quota of ${formatBytes(quotaBytes)}, which leaves it ${left}`;
      throw new StockadeError('too_large', message, {
        hint: 'Delete some objects, or raise storage.quota in the policy.',
      });
    }
    upload.bytes = Math.max(upload.bytes, bytes);
  }

  end(upload: Upload): void {
    this.#open.delete(upload);
  }

  /** The object with this key has been replaced or deleted. */
  changed(key: string): void {
    for (const upload of this.#open) if (upload.key === key) upload.replaces = undefined;
  }

  voidAll(): void {
    for (const upload of this.#open) Object.assign(upload, { isVoid: true, replaces: undefined });
  }

  pending(): Totals {
    const open = [...this.#open];
    return {
      bytes: open.reduce((sum, upload) => sum + chargeOf(upload), 0),
      count: open.filter(({ replaces }) => replaces === undefined).length,
    };
  }
}

const chargeOf = ({ bytes, replaces = 0 }: Upload): number => Math.max(0, bytes - replaces);
