import { transform } from 'sucrase';

/** Lines stay where they were. An import that this cell does not use may be for the next. */
export const stripTypes = (code: string): string =>
  transform(code, { transforms: ['typescript'], disableESTransforms: true, keepUnusedImports: true }).code;
