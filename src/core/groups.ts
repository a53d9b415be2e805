const NONE: ReadonlySet<never> = new Set();

/** Items by key, each group in the order of their joining it. An item may be in many. */
export class Groups<Item> {
  readonly #groups = new Map<string, Set<Item>>();

  get(key: string): ReadonlySet<Item> {
    return this.#groups.get(key) ?? NONE;
  }

  /** None is empty. */
  all(): Iterable<ReadonlySet<Item>> {
    return this.#groups.values();
  }

  /** In a group that both lists name, it keeps its place. */
  move(item: Item, from: string[], to: string[]): void {
    for (const key of from) {
      const group = to.includes(key) ? undefined : this.#groups.get(key);
      if (group?.delete(item) && group.size === 0) this.#groups.delete(key);
    }
    for (const key of to) {
      const group = this.#groups.get(key);
      if (group) group.add(item);
      else this.#groups.set(key, new Set([item]));
    }
  }
}
