/** A built-in image that is another with more of Debian's packages. A change to any of this builds it anew. */
export interface ImageRecipe {
  from: 'base' | 'browser';
  /** Installed without those that they only recommend. */
  packages: string[];
  /** Written once the packages are in, with any directories on the way. One that begins with `#!` is executable. */
  files: Record<string, string>;
  /** Runs last, as root inside the image, with no network. */
  script: string;
}
