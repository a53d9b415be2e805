import { OrderedSet } from '../core/ordered-set.ts';

interface Entry<Item> {
  item: Item;
  atMs: number;
  serial: number;
}

/** When each item is next to be looked at, so that a timer looks at no other. */
export class Timetable<Item> {
  readonly #entries = new Map<Item, Entry<Item>>();
  readonly #ordered = new OrderedSet<Entry<Item>>((a, b) => a.atMs - b.atMs || a.serial - b.serial);
  #serial = 0;

  /** With no time, it is taken out. */
  set(item: Item, atMs: number | undefined): void {
    const former = this.#entries.get(item);
    if (former?.atMs === atMs) return;
    if (former) this.#ordered.delete(former);
    if (atMs === undefined) return void this.#entries.delete(item);
    const entry = { item, atMs, serial: this.#serial++ };
    this.#entries.set(item, entry);
    this.#ordered.add(entry);
  }

  has(item: Item): boolean {
    return this.#entries.has(item);
  }

  /** Gives those that are due, the most overdue first. They stay due, behind the rest, until they are `set` again. */
  due(nowMs: number, limit: number): Item[] {
    const items: Item[] = [];
    for (const { item, atMs } of this.#ordered.above()) {
      if (atMs > nowMs || items.length === limit) break;
      items.push(item);
    }
    for (const item of items) this.set(item, nowMs);
    return items;
  }
}
