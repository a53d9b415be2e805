import { cleanPath, hasWildcard, namePattern } from '../../dockerfile/path-pattern.ts';

/** The names on a path that starts at a root, and cannot climb above it. */
export const namesOf = (path: string): string[] => cleanPath(path).split('/').filter(Boolean);

/** Undefined stands for any number of directories. */
type Part = ((name: string) => boolean) | undefined;

/** A name such as `[id].js` also matches itself. */
function partOf(text: string): Part {
  const fits = hasWildcard(text) || text.includes('\\') ? namePattern(text) : undefined;
  return (name) => name === text || fits?.(name) === true;
}

/** A source of a COPY, matched one name at a time. A state is how many of its parts have been matched. */
export class SourcePattern {
  readonly start: number[];
  readonly #parts: Part[];

  /** With `deep`, `**` stands for any number of directories. */
  constructor(text: string, { deep = false, literal = false } = {}) {
    this.#parts = namesOf(text).map((part) => {
      if (literal) return (name) => name === part;
      return deep && part === '**' ? undefined : partOf(part);
    });
    this.start = this.#closed([0]);
  }

  isMatch(states: number[]): boolean {
    return states.includes(this.#parts.length);
  }

  /** Whether the next name is matched by a part other than `**`, which does not go through links. */
  namesExactly(states: number[], name: string): boolean {
    return states.some((state) => this.#parts[state]?.(name));
  }

  step(states: number[], name: string): number[] {
    return this.#closed(
      states.flatMap((state) => (this.#isDeep(state) ? [state] : this.#parts[state]?.(name) ? [state + 1] : [])),
    );
  }

  /** How many of the names make the shortest match, if any do. */
  matchedLength(names: string[]): number | undefined {
    let states = this.start;
    for (let length = 0; states.length > 0; states = this.step(states, names[length++] as string)) {
      if (this.isMatch(states)) return length;
      if (length === names.length) break;
    }
    return undefined;
  }

  #isDeep(state: number): boolean {
    return state < this.#parts.length && this.#parts[state] === undefined;
  }

  #closed(states: number[]): number[] {
    const all = new Set(states);
    for (const state of all) if (this.#isDeep(state)) all.add(state + 1);
    return [...all];
  }
}
