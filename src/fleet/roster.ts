import type { Store } from '../store/store.ts';
import { Seat } from './seat.ts';
import type { Timing } from './timing.ts';

/** The workers, and their rows. Each write goes through the leader's lock, so one that succeeds shows that we led when it was sent. */
export class Roster {
  readonly #store: Store;
  readonly #timing: Timing;
  readonly #seats = new Map<string, Seat>();
  /** The longest lease that an earlier leader can have given. */
  #inheritedLeaseMs = 0;

  constructor(store: Store, timing: Timing) {
    this.#store = store;
    this.#timing = timing;
  }

  async load(): Promise<void> {
    for (const row of await this.#store.db.selectFrom('workers').selectAll().orderBy('name').execute()) {
      const seat = this.add(new Seat(JSON.parse(row.facts), this.#timing));
      seat.cordoned = row.cordoned === 1;
      seat.seenAtMs = row.seen_at;
      seat.isLost = row.lost_at !== null;
      seat.isUnheard = !seat.isLost;
      if (!seat.isLost) this.#inheritedLeaseMs = Math.max(this.#inheritedLeaseMs, row.lease_ms);
    }
  }

  /** Call it when workers can join, so that each has a whole lease in which to do so. */
  inheritLeases(): void {
    for (const seat of this.all()) if (seat.isUnheard) seat.leaseEndsAt = performance.now() + this.#inheritedLeaseMs;
  }

  all(): Seat[] {
    return [...this.#seats.values()];
  }

  ready(): Seat[] {
    return this.all().filter(({ isReady }) => isReady);
  }

  find(name: string): Seat | undefined {
    return this.#seats.get(name);
  }

  add(seat: Seat): Seat {
    this.#seats.set(seat.name, seat);
    return seat;
  }

  /** Before its first lease on a link. */
  async enter({ name, facts, cordoned, leaseEndsAt }: Seat): Promise<void> {
    const row = {
      facts: JSON.stringify(facts),
      lease_ms: Math.ceil(Math.max(this.#timing.leaseMs, leaseEndsAt - performance.now())),
      seen_at: Date.now(),
      lost_at: null,
    };
    await this.#store.db
      .insertInto('workers')
      .values({ name, cordoned: cordoned ? 1 : 0, ...row })
      .onConflict((conflict) => conflict.column('name').doUpdateSet(row))
      .execute();
  }

  /** Before each later lease. */
  async touch(seats: Seat[]): Promise<void> {
    const names = seats.map(({ name }) => name);
    await this.#store.db.updateTable('workers').set({ seen_at: Date.now() }).where('name', 'in', names).execute();
  }

  async markLost({ name }: Seat): Promise<void> {
    await this.#store.db.updateTable('workers').set({ lost_at: Date.now() }).where('name', '=', name).execute();
  }

  async cordon(seat: Seat, on: boolean): Promise<void> {
    const row = { cordoned: on ? 1 : 0 } as const;
    await this.#store.db.updateTable('workers').set(row).where('name', '=', seat.name).execute();
    await this.#store.sync();
    seat.cordoned = on;
  }

  async remove({ name }: Seat): Promise<void> {
    this.#seats.delete(name);
    await this.#store.db.deleteFrom('workers').where('name', '=', name).execute();
  }
}
