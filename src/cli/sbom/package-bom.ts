import { readFileSync } from 'node:fs';
import { VERSION } from '../../core/version.ts';
import { billOfMaterials, type Component, purl } from './cyclonedx.ts';

/** The build writes it. */
interface Bundled {
  packages: { name: string; version: string; license?: string }[];
  sqlite: string;
}

function library(type: string, name: string, version: string, license: string | undefined): Component {
  const licenses: Component['licenses'] = license ? [{ expression: license }] : undefined;
  return { type: 'library', name, version, purl: purl(type, name, version), licenses };
}

/** All the code that Stockade runs: the packages that are bundled, the two addons, and the SQLite in one of those. */
export function packageBom() {
  const { packages, sqlite }: Bundled = JSON.parse(readFileSync(`${import.meta.dirname}/bundled.json`, 'utf8'));
  // It has no package URL, since it is on no registry.
  return billOfMaterials(
    { type: 'application', name: 'stockade', version: VERSION, licenses: [{ expression: 'Apache-2.0' }] },
    [
      ...packages.map(({ name, version, license }) => library('npm', name, version, license)),
      library('generic', 'sqlite', sqlite, 'blessing'),
    ],
  );
}
