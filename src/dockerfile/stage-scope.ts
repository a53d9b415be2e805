import type { KnownVariables } from './known-variables.ts';
import type { CopySource, Escape, Source } from './plan.ts';

/** What one COPY, ADD or bind mount takes from the context. */
export interface Selection {
  patterns: string[];
  /** `--exclude`: like lines of a .dockerignore, from each source. */
  excludes?: string[];
  /** `--parents`, with which `**` stands for any number of directories. */
  parents?: boolean;
}

/** Undefined if only wildcards were given, and they match nothing. */
export type SelectFiles = (selection: Selection) => CopySource | undefined;

/** What an instruction may ask of the stage that it is in. */
export interface StageScope {
  escape: Escape;
  variables: KnownVariables;
  select: SelectFiles;
  /** For `--from`. */
  sourceNamed(name: string): Source;
}
