import { StockadeError } from '../core/errors.ts';
import { cleanPath, PathPattern } from './path-pattern.ts';
import { atLine } from './statements.ts';

const MAX_RULES = 5000;

interface Rule {
  pattern: PathPattern;
  isException: boolean;
}

function parseRule(line: string): Rule[] {
  const text = line.trim();
  const isException = text.startsWith('!');
  const path = cleanPath(isException ? text.slice(1).trim() : text);
  return path === '' ? [] : [{ pattern: new PathPattern(path), isException }];
}

/** The lines of a .dockerignore. The last that matches a path, or a directory above it, decides. */
export class IgnoreRules {
  readonly #rules: Rule[];

  private constructor(rules: Rule[]) {
    if (rules.length > MAX_RULES)
      throw new StockadeError('too_large', `There are more than ${MAX_RULES} patterns of files to leave out`);
    this.#rules = rules;
  }

  static of(patterns: string[]): IgnoreRules {
    return new IgnoreRules(patterns.flatMap(parseRule));
  }

  static parse(file: string, text: string): IgnoreRules {
    const lines = text.replace(/^\uFEFF/, '').split('\n');
    return new IgnoreRules(
      lines.flatMap((line, index) => (line.startsWith('#') ? [] : atLine(file, index + 1, () => parseRule(line)))),
    );
  }

  ignores(names: string[]): boolean {
    return this.#rules.findLast(({ pattern }) => pattern.matchesOrIsBelow(names))?.isException === false;
  }

  /** Whether an ignored directory must be read all the same. */
  mayKeepBelow(names: string[]): boolean {
    return this.#rules.some(({ pattern, isException }) => isException && pattern.mayMatchBelow(names));
  }
}
