import { setTimeout as sleep } from 'node:timers/promises';
import { randomHex } from '../../core/ids.ts';
import type { UsageKey } from '../../store/ledger-tables.ts';
import type { Insert, Store } from '../../store/store.ts';
import type { Tables } from '../../store/tables.ts';
import { type Amount, greater, isWithin, minus, NOTHING, plus, times } from './amount.ts';
import type { Books } from './books.ts';
import type { Estimate } from './estimate.ts';
import { SharedRun } from './shared-run.ts';

type Row = Tables['reservations'];

/** The model that an allowance is charged under. */
const POWER_CUT = '(power cut)';
/** An allowance is made for three calls like the last, once it would no longer do for two. */
const CALLS_ALLOWED = 3n;
const CALLS_NEEDED = 2n;
/** A call that goes ahead is sent before the sync begins, which would compete with it for a core. */
const SYNC_DELAY_MS = 5;

/** One session's right to call a provider before the call's own row is on disk. */
export class Allowance {
  /** Its rows. They count together. */
  readonly ids: string[] = [];
  written = NOTHING;
  synced = NOTHING;
  /** By calls that have gone ahead, and whose rows are not on disk yet. */
  drawn = NOTHING;
}

/**
 * Makes reservations durable. Each is committed before its call, which is enough for `kill -9`. Waiting for the disk
 * too would delay every first token, so a session has an allowance on disk, which a power cut turns into a charge.
 */
export class Journal {
  readonly #store: Store;
  readonly #books: Books;
  readonly #boot: string | undefined;
  readonly #sync = new SharedRun(() => this.#store.sync());

  /** With no `boot`, nothing shows whether the database has lost commits. So there are no allowances, and each call waits. */
  constructor(store: Store, books: Books, boot: string | undefined) {
    this.#store = store;
    this.#books = books;
    this.#boot = boot;
  }

  /** Charges what the last server left open, and gives that. */
  async recover(): Promise<Row[]> {
    const open = await this.#store.db.selectFrom('reservations').selectAll().execute();
    const due = open.filter(({ boot }) => boot !== this.#boot);
    const charges = due.map((row) => ({ ...row, calls: row.boot ? 0 : 1, estimated_calls: row.boot ? 0 : 1 }));
    this.#books.enter({ charges, closes: open.map(({ id }) => id) });
    await this.#books.flush();
    return due;
  }

  /** Resolves when no crash can lose the reservation. */
  async open(id: string, key: UsageKey, allowance: Allowance, estimate: Estimate): Promise<void> {
    const { amount, inputTokens: input_tokens, outputTokens: output_tokens } = estimate;
    const rows: Row[] = [{ id, ...key, nano_usd: Number(amount.usd), input_tokens, output_tokens, boot: null }];
    if (this.#boot === undefined) {
      // This may have the room of a call that has just ended. If it were stored first, a crash would charge both in full.
      await this.#books.flush();
      await this.#store.insertAll([{ table: 'reservations', row: rows[0] as Row }]);
      return this.#sync.run();
    }
    const raise = raiseFor(allowance.written, amount);
    if (raise) rows.push(this.#allowanceRow(key, raise));
    allowance.written = plus(allowance.written, raise ?? NOTHING);
    try {
      await this.#store.insertAll(rows.map((row): Insert => ({ table: 'reservations', row })));
    } catch (error) {
      allowance.written = minus(allowance.written, raise ?? NOTHING);
      throw error;
    }
    if (rows[1]) allowance.ids.push(rows[1].id);
    const sync = async (): Promise<void> => {
      await this.#sync.run();
      allowance.synced = plus(allowance.synced, raise ?? NOTHING);
    };
    if (!isWithin(plus(allowance.drawn, amount), allowance.synced)) return sync();
    allowance.drawn = plus(allowance.drawn, amount);
    // After a failed sync it stays drawn, so later calls wait for the disk, and fail with it.
    sleep(SYNC_DELAY_MS)
      .then(sync)
      .then(
        () => (allowance.drawn = minus(allowance.drawn, amount)),
        () => {},
      );
  }

  /** The log is written in order, so no crash can keep this and lose a reservation that drew on it. */
  giveBack({ ids }: Allowance): void {
    this.#books.enter({ closes: ids });
  }

  #allowanceRow(key: UsageKey, { usd, tokens }: Amount): Row {
    const figures = { nano_usd: Number(usd), input_tokens: Number(tokens), output_tokens: 0 };
    return { id: randomHex(24), ...key, model: POWER_CUT, ...figures, boot: this.#boot ?? null };
  }
}

function raiseFor(written: Amount, amount: Amount): Amount | undefined {
  if (isWithin(times(amount, CALLS_NEEDED), written)) return undefined;
  const { usd, tokens } = minus(times(amount, CALLS_ALLOWED), written);
  return { usd: greater(usd, 0n), tokens: greater(tokens, 0n) };
}
