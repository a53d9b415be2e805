import { readFileSync } from 'node:fs';
import { transform } from 'sucrase';

const OPTIONS = { transforms: ['typescript'], disableESTransforms: true };

/** Node 20 cannot load the source by itself. */
export function load(url, context, next) {
  if (!url.endsWith('.ts')) return next(url, context);
  return { format: 'module', shortCircuit: true, source: transform(readFileSync(new URL(url), 'utf8'), OPTIONS).code };
}
