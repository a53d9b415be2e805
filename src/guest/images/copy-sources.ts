import type { CopyRequest, CopySources } from '../../channel/protocol.ts';
import { StockadeError } from '../../core/errors.ts';
import { IgnoreRules } from '../../dockerfile/ignore-rules.ts';
import { hasWildcard } from '../../dockerfile/path-pattern.ts';
import { namesOf, SourcePattern } from './source-pattern.ts';
import { textOf } from './tar-entry.ts';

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
  readonly sources: { text: string; pattern: SourcePattern; pivot: number; matched: boolean }[];
  readonly #parents: boolean;
  readonly #exclusions: IgnoreRules;

  constructor({ sources, parents = false, exclude = [], dialect }: CopySources & Pick<CopyRequest, 'dialect'>) {
    this.#parents = parents;
    this.sources = sources.map((text) => ({
      text,
      pattern:
        dialect === 'e2b'
          ? new SourcePattern(fixedPart(text), { literal: true })
          : new SourcePattern(text, { deep: parents }),
      // With --parents, the directories before a "/./" are not kept.
      pivot: namesOf(text.slice(0, Math.max(text.indexOf('/./'), 0))).length,
      matched: false,
    }));
    this.#exclusions = IgnoreRules.of(exclude);
  }

  select(path: string, isDirectory: boolean): Selection[] {
    const names = textOf(path).split('/').slice(1);
    return this.sources.flatMap((source, rank) => {
      const length = source.pattern.matchedLength(names);
      if (length === undefined) return [];
      source.matched = true;
      const isNamed = length === names.length;
      const first = this.#parents ? source.pivot : isNamed && !isDirectory ? -1 : length;
      if (this.#exclusions.ignores(names.slice(first))) return [];
      return [{ rank, isNamed, below: ['', ...path.split('/').slice(1).slice(first)].join('/') }];
    });
  }

  /** A wildcard may match nothing, so long as another source gives something. */
  requireMatches(): void {
    const hasAny = this.sources.some(({ matched }) => matched);
    const missing = this.sources.find(({ matched, text }) => !matched && !(hasAny && hasWildcard(text)));
    if (missing) throw new StockadeError('not_found', `The source ${JSON.stringify(missing.text)} matches no file`);
  }
}
