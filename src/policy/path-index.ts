import { entryOf } from './memo.ts';
import { readPattern } from './path-readings.ts';

/** A state of an automaton over segments or, inside a segment that has a `*`, over characters. */
interface State<T> {
  next?: Map<string, State<T>>;
  /** Reached with no input, and stays on any: `**` among segments, `*` among characters. */
  run?: State<T>;
  stays?: true;
  /** Where the characters of segments with a `*` start, and where their last one leads. */
  inside?: State<T>;
  after?: State<T>;
  /** Each value, and whether its pattern ends here as it was written, rather than in another reading. */
  ends?: Map<T, boolean>;
}

function extend<T>(state: State<T>, token: string, run: string): State<T> {
  if (token === run) {
    if (state.stays) return state;
    state.run ??= { stays: true };
    return state.run;
  }
  if (token.includes('*')) {
    state.inside ??= {};
    const end = [...token].reduce((at, character) => extend(at, character, '*'), state.inside);
    end.after ??= {};
    return end.after;
  }
  state.next ??= new Map();
  return entryOf(state.next, token, () => ({}));
}

/** Follows all states at once and never goes back, so time is linear in the input. */
function walk<T>(start: State<T>, tokens: Iterable<string>, starMayBeEmpty: boolean): Set<State<T>> {
  let states = new Set<State<T>>();
  const enter = (state: State<T> | undefined): void => {
    if (state) states.add(state);
    if (state?.run) states.add(state.run);
  };
  enter(start);
  for (const token of tokens) {
    const before = states;
    if (before.size === 0) break;
    states = new Set();
    for (const state of before) {
      if (state.stays) states.add(state);
      enter(state.next?.get(token));
      if (state.inside && (token || starMayBeEmpty))
        for (const end of walk(state.inside, token, true)) enter(end.after);
    }
  }
  return states;
}

/** Counts the steps of comparing patterns, which unlike matching a path can take every pair. */
export interface Effort {
  steps: number;
}

/** The states in which some input can end that also matches the pattern `tokens`. */
function meet<T>(start: State<T>, tokens: string[], run: string, effort: Effort): Set<State<T>> {
  let states = new Set([start]);
  const close = (further: (state: State<T>) => State<T>[]): void => {
    for (const state of states)
      for (const next of [...further(state), ...(state.run ? [state.run] : [])]) states.add(next);
  };
  const after = (state: State<T>, token: string): State<T>[] => {
    effort.steps += 1 + (token.includes('*') ? (state.next?.size ?? 0) : 0);
    const literals = token.includes('*')
      ? [...(state.next ?? [])].filter(([literal]) => literal && matchesSegment(token, literal)).map(([, next]) => next)
      : [state.next?.get(token)];
    const globs = state.inside && token ? [...meet(state.inside, [...token], '*', effort)].map((end) => end.after) : [];
    return [...literals, ...globs, state.stays && state].filter((next) => next !== undefined);
  };
  close(() => []);
  for (const token of tokens) {
    if (token !== run) states = new Set([...states].flatMap((state) => after(state, token)));
    close((state) => (token === run ? [...(state.next?.values() ?? []), ...after(state, '*')] : []));
  }
  return states;
}

function matchesSegment(glob: string, segment: string): boolean {
  if (glob === '*') return true;
  const root: State<never> = {};
  const end = extend(root, glob, '**');
  return walk(root, [segment], false).has(end);
}

const segmentsOf = (path: string): string[] => path.split('/').slice(1);

/** Without what many servers ignore: letter case, dots and spaces that end a name, and slashes that end the path. */
function foldedSegmentsOf(path: string): string[] {
  const folded = path.toUpperCase().toLowerCase();
  return segmentsOf(folded.replace(/(?<![. ])[. ]+(?=\/|$)/g, '').replace(/(?<!\/)\/+$/, '') || '/');
}

/** Values by patterns of paths. It is asked with the readings of a path. */
export class PathIndex<T> {
  readonly #exact: State<T> = {};
  readonly #folded: State<T> = {};

  /** `asks` says which of the two questions below the value is an answer to. */
  add(pattern: string, value: T, asks: { surely: boolean; possibly: boolean }): void {
    const readings = readPattern(pattern);
    // A pattern that cannot be read must not let anything pass, so it may match every path and surely matches none.
    if ('problem' in readings) {
      if (asks.possibly) this.#insert(this.#folded, ['**'], value, true);
      return;
    }
    for (const [index, reading] of readings.entries()) {
      if (asks.surely) this.#insert(this.#exact, segmentsOf(reading), value, index === 0);
      if (asks.possibly) this.#insert(this.#folded, foldedSegmentsOf(reading), value, true);
    }
  }

  #insert(root: State<T>, segments: string[], value: T, asWritten: boolean): void {
    const end = segments.reduce((state, segment) => extend(state, segment, '**'), root);
    end.ends ??= new Map();
    if (!end.ends.get(value)) end.ends.set(value, asWritten);
  }

  /** The values that match however a server reads the path. */
  surely(readings: string[]): T[] {
    const [literal = [], ...others] = readings.map((reading) => [...walk(this.#exact, segmentsOf(reading), false)]);
    return literal
      .flatMap(({ ends }) => [...(ends ?? [])])
      .filter(
        ([value, asWritten]) => asWritten && others.every((states) => states.some(({ ends }) => ends?.has(value))),
      )
      .map(([value]) => value);
  }

  /** The values, of those added as `surely`, whose patterns share a path with this one. */
  overlapping(pattern: string, effort: Effort): T[] {
    const readings = readPattern(pattern);
    return ('problem' in readings ? [] : readings)
      .flatMap((reading) => [...meet(this.#exact, segmentsOf(reading), '**', effort)])
      .flatMap(({ ends }) => [...(ends?.keys() ?? [])]);
  }

  /** The values that match as some server reads the path. */
  possibly(readings: string[]): T[] {
    return readings
      .flatMap((reading) => [...walk(this.#folded, foldedSegmentsOf(reading), true)])
      .flatMap(({ ends }) => [...(ends?.keys() ?? [])]);
  }
}
