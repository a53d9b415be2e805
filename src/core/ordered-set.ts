/** Small enough that moving a block's items costs nothing, and large enough that there are few blocks. */
const MAX_BLOCK = 512;

/** The first index whose item passes, given that all after it pass too. */
function firstPassing<T>(items: T[], passes: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Keeps items sorted. No two may compare equal, and what is compared must not change while an item is in it. */
export class OrderedSet<Item extends Key, Key = Item> {
  size = 0;
  readonly #compare: (a: Key, b: Key) => number;
  /** None is empty. */
  readonly #blocks: Item[][] = [];

  constructor(compare: (a: Key, b: Key) => number) {
    this.#compare = compare;
  }

  add(item: Item): void {
    const [at, index] = this.#locate(item, 0);
    const block = this.#blocks[at];
    this.size++;
    if (!block) return void this.#blocks.push([item]);
    block.splice(index, 0, item);
    if (block.length > MAX_BLOCK) this.#blocks.splice(at + 1, 0, block.splice(MAX_BLOCK / 2));
  }

  delete(item: Item): void {
    const [at, index] = this.#locate(item, 0);
    const block = this.#blocks[at];
    if (block?.[index] !== item) return;
    this.size--;
    block.splice(index, 1);
    if (block.length === 0) this.#blocks.splice(at, 1);
  }

  /** Those above `key`, lowest first. Do not change the set meanwhile. */
  *above(key?: Key): Generator<Item> {
    let [at, index] = key === undefined ? [0, 0] : this.#locate(key, 1);
    for (let block = this.#blocks[at]; block; block = this.#blocks[++at], index = 0)
      while (index < block.length) yield block[index++] as Item;
  }

  /** Those below `key`, highest first. Do not change the set meanwhile. */
  *below(key?: Key): Generator<Item> {
    let [at, end] = key === undefined ? [this.#blocks.length - 1, Infinity] : this.#locate(key, 0);
    for (let block = this.#blocks[at]; block; block = this.#blocks[--at], end = Infinity)
      for (let index = Math.min(end, block.length); index > 0; ) yield block[--index] as Item;
  }

  countAbove(key: Key): number {
    const [at, index] = this.#locate(key, 1);
    return this.#blocks.slice(0, at).reduce((rest, { length }) => rest - length, this.size - index);
  }

  /** The place of the first item that is at `key` (0) or above it (1), or else the end of the last block. */
  #locate(key: Key, sign: 0 | 1): [block: number, index: number] {
    const passes = (item: Item): boolean => Math.sign(this.#compare(item, key)) >= sign;
    const found = firstPassing(this.#blocks, (block) => passes(block.at(-1) as Item));
    const at = Math.max(0, Math.min(found, this.#blocks.length - 1));
    return [at, firstPassing(this.#blocks[at] ?? [], passes)];
  }
}
