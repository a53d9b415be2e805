import { MiB } from '../../core/units.ts';

const GENERATION_CHARACTERS = 16 * MiB;
const ENTRY_CHARACTERS = 100;

/** Parts that were read lately, unsealed: a conversation that is continued turn by turn reads only what is new. */
export class RecentParts {
  #young = new Map<string, string>();
  #old = new Map<string, string>();
  #characters = 0;

  get(name: string): string | undefined {
    const text = this.#young.get(name);
    if (text !== undefined) return text;
    const aged = this.#old.get(name);
    if (aged !== undefined) this.set(name, aged);
    return aged;
  }

  set(name: string, text: string): void {
    if (text.length > GENERATION_CHARACTERS) return;
    this.#characters += text.length + ENTRY_CHARACTERS;
    if (this.#characters > GENERATION_CHARACTERS)
      [this.#old, this.#young, this.#characters] = [this.#young, new Map(), text.length];
    this.#young.set(name, text);
  }

  clear(): void {
    [this.#old, this.#young, this.#characters] = [new Map(), new Map(), 0];
  }
}
