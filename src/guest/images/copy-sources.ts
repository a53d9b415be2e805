import type { CopyRequest, CopySources } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { namesOf, PathPattern } from './path-pattern.ts';

/** One source's claim on a path. */
export interface Selection {
  /** Where sources clash, the one with the higher rank wins. */
  rank: number;
  /** The source names this very path, and not a directory above it. */
  isNamed: boolean;
  /** Its path below the destination, if that is a directory. */
  below: string;
}

/** What comes before the first name with a wildcard of the `glob` package, which E2B's clients use. */
function fixedPart(source: string): string {
  const names = namesOf(source);
  const first = names.findIndex((name) => /(?<!\\)(?:[*?[{]|[!@+]\()/.test(name));
  return names
    .slice(0, first < 0 ? undefined : first)
    .join('/')
    .replace(/\\(.)/g, '$1');
}

/** Decides which paths a COPY takes, and where below its destination each goes. */
export class Selector {
  readonly sources: { text: string; pattern: PathPattern; pivot: number; matched: boolean }[];
  readonly #parents: boolean;
  readonly #exclusions: { pattern: PathPattern; excludes: boolean }[];

  constructor({ sources, parents = false, exclude = [], dialect }: CopySources & Pick<CopyRequest, 'dialect'>) {
    this.#parents = parents;
    this.sources = sources.map((text) => ({
      text,
      pattern:
        dialect === 'e2b'
          ? new PathPattern(fixedPart(text), { literal: true })
          : new PathPattern(text, { deep: parents }),
      // With --parents, the directories before a "/./" are not kept.
      pivot: namesOf(text.slice(0, Math.max(text.indexOf('/./'), 0))).length,
      matched: false,
    }));
    this.#exclusions = exclude.map((text) => ({
      pattern: new PathPattern(text.replace(/^!/, ''), { deep: true }),
      excludes: !text.startsWith('!'),
    }));
  }

  select(path: string, isDirectory: boolean): Selection[] {
    const names = path.split('/').slice(1);
    return this.sources.flatMap((source, rank) => {
      const length = source.pattern.matchedLength(names);
      if (length === undefined) return [];
      source.matched = true;
      const isNamed = length === names.length;
      const kept = names.slice(this.#parents ? source.pivot : isNamed && !isDirectory ? -1 : length);
      const verdict = this.#exclusions.findLast(({ pattern }) => pattern.matchedLength(kept) !== undefined);
      return verdict?.excludes ? [] : [{ rank, isNamed, below: kept.map((name) => `/${name}`).join('') }];
    });
  }

  /** A wildcard may match nothing, so long as another source gives something. */
  requireMatches(): void {
    const hasAny = this.sources.some(({ matched }) => matched);
    const missing = this.sources.find(({ matched, pattern }) => !matched && !(hasAny && pattern.hasWildcards));
    if (missing) throw new StockadeError('not_found', `The source ${JSON.stringify(missing.text)} matches no file`);
  }
}
