/** From 198.18.0.1 to 198.18.255.254, which no real host has. */
const ADDRESSES = 256 * 254;

/** The addresses that stand for names inside the sandbox. They are kept here, so they hold across a server's restart. */
export class StandIns {
  readonly #addresses = new Map<string, string>();
  readonly #names = new Map<string, string>();
  readonly #prefix: string;
  #made = 0;

  constructor(prefix = '198.18') {
    this.#prefix = prefix;
  }

  /** When all are in use, the oldest is given anew. The gate decides by name, so that grants nothing. */
  addressOf(name: string): string {
    const known = this.#addresses.get(name);
    if (known) return known;
    const index = this.#made++ % ADDRESSES;
    const address = `${this.#prefix}.${Math.floor(index / 254)}.${(index % 254) + 1}`;
    this.#addresses.delete(this.#names.get(address) ?? '');
    this.#addresses.set(name, address);
    this.#names.set(address, name);
    return address;
  }

  nameOf(address: string): string | undefined {
    return this.#names.get(address);
  }
}
