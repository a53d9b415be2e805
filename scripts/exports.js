import { existsSync } from 'node:fs';
import { basename } from 'node:path';
import manifest from '../package.json' with { type: 'json' };

function sourceOf(name) {
  const candidates = [`src/integrations/${name}.ts`, `src/integrations/${name}/index.ts`, `src/${name}/index.ts`];
  const source = candidates.find((path) => existsSync(path));
  if (!source) throw new Error(`package.json exports ${name}, whose source must be one of ${candidates.join(', ')}`);
  return source;
}

/** The source of each file of dist/ that package.json exports, by its name. */
export const EXPORTS = Object.fromEntries(
  Object.values(manifest.exports)
    .filter((target) => target.endsWith('.mjs'))
    .map((target) => basename(target, '.mjs'))
    .map((name) => [name, sourceOf(name)]),
);

const isIn = (packages, id) => Object.keys(packages ?? {}).some((name) => `${id}/`.startsWith(`${name}/`));

/** The consumer brings these, so they are never bundled. */
export const isPeer = (id) => isIn(manifest.peerDependencies, id);
export const isDependency = (id) => isIn(manifest.dependencies, id);
