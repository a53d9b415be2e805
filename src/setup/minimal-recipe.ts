import { sha256 } from '../core/ids.ts';

/** What the `minimal` image is: these packages of `base`, and what they need. */
export const MINIMAL_RECIPE = {
  /** Raise it when `gather` would make something else of the same packages. */
  revision: 1,
  packages: [
    ...['base-files', 'base-passwd', 'libc-bin', 'debianutils', 'ca-certificates', 'netbase', 'tzdata'],
    ...['bash', 'dash', 'coreutils', 'findutils', 'diffutils', 'grep', 'sed', 'mawk', 'tar', 'gzip'],
    ...['hostname', 'procps', 'ncurses-base', 'ncurses-bin'],
  ],
};

/** The same base and recipe give the same files, and so the same name. */
export function minimalImageOf(base: string): string {
  return `${base.replace(/^base/, 'minimal')}-${sha256(JSON.stringify(MINIMAL_RECIPE)).slice(0, 6)}`;
}
