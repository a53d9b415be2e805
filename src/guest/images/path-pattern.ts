import { rawName, rawPath } from '../../core/tree-pack.ts';

const WILDCARD = /[*?[\\]/;
const ANY_DEPTH = '**';

/** One character of a name, or any run of them. */
type Token = RegExp | '*';

const literally = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** The syntax of Go's `filepath.Match`. */
function tokensOf(pattern: string): Token[] | undefined {
  const source = (token: string): string => {
    if (token === '?') return '.';
    if (!/^\[.*\]$/su.test(token)) return literally(token.replace(/^\\(?=.)/su, ''));
    const negation = token[1] === '^' ? '^' : '';
    const members = token.slice(1 + negation.length, -1);
    return `[${negation}${members.replace(/\\(.)|[^-]/gsu, (plain, escaped) => literally(escaped ?? plain))}]`;
  };
  try {
    const tokens = pattern.match(/\[\^?(?:\\.|[^\]\\])+\]|\\.|./gsu) ?? [];
    return tokens.map((token) => (token === '*' ? token : new RegExp(source(token), 'su')));
  } catch {
    // A range that runs backwards. The pattern can still be a file's plain name.
    return undefined;
  }
}

/** It goes back only to the last star, where a regular expression could take exponential time. */
function fits(tokens: Token[], characters: string[]): boolean {
  let [token, star, afterStar] = [0, -1, 0];
  for (let at = 0; at < characters.length; ) {
    const next = tokens[token];
    if (next === '*') [star, afterStar] = [token++, at];
    else if (next?.test(characters[at] as string)) [token, at] = [token + 1, at + 1];
    else if (star < 0) return false;
    else [token, at] = [star + 1, ++afterStar];
  }
  return tokens.slice(token).every((rest) => rest === '*');
}

/** The names on a path that starts at a root, and cannot climb above it. */
export function namesOf(path: string): string[] {
  const names: string[] = [];
  for (const name of path.split('/')) {
    if (name === '..') names.pop();
    else if (name !== '' && name !== '.') names.push(name);
  }
  return names;
}

/** A path with wildcards, matched one raw name at a time. A state is how many of its parts have been matched. */
export class PathPattern {
  readonly hasWildcards: boolean;
  readonly start: number[];
  readonly #parts: { raw: string; tokens: Token[] | undefined; anyDepth: boolean }[];

  /** With `deep`, `**` stands for any number of directories. */
  constructor(text: string, { deep = false, literal = false } = {}) {
    this.#parts = namesOf(text).map((name) => ({
      raw: rawName(name),
      tokens: !literal && WILDCARD.test(name) ? tokensOf(name) : undefined,
      anyDepth: deep && name === ANY_DEPTH,
    }));
    this.hasWildcards = !literal && /[*?[]/.test(text.replace(/\\./gs, ''));
    this.start = this.#closed([0]);
  }

  isMatch(states: number[]): boolean {
    return states.includes(this.#parts.length);
  }

  /** Whether the next name is matched by a part other than `**`, which does not go through links. */
  namesExactly(states: number[], name: string): boolean {
    return states.some((state) => !this.#parts[state]?.anyDepth && this.#accepts(state, name));
  }

  step(states: number[], name: string): number[] {
    const next = states.flatMap((state) => {
      if (this.#parts[state]?.anyDepth) return [state];
      return this.#accepts(state, name) ? [state + 1] : [];
    });
    return this.#closed(next);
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

  #accepts(state: number, name: string): boolean {
    const part = this.#parts[state];
    return name === part?.raw || (part?.tokens !== undefined && fits(part.tokens, [...rawPath(name).toString()]));
  }

  #closed(states: number[]): number[] {
    const all = new Set(states);
    for (const state of all) if (this.#parts[state]?.anyDepth) all.add(state + 1);
    return [...all];
  }
}
