import { readdirSync, readFileSync, writeFileSync } from 'node:fs';

const ADDONS = ['node_modules/better-sqlite3', 'node_modules/koffi'];

function describe(dir) {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, 'utf8'));
  const notices = readdirSync(dir).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file));
  const text = notices.map((file) => readFileSync(`${dir}/${file}`, 'utf8').trim()).join('\n\n');
  return { name, version, license: typeof license === 'string' ? license : undefined, text };
}

/** A plugin for all builds to share. It lists the packages whose code is in dist/, for `stockade sbom`, and keeps their licences. */
export function recordBundledPackages() {
  const packages = new Map(ADDONS.map((dir) => [dir, describe(dir)]));
  const header = readFileSync('node_modules/better-sqlite3/deps/sqlite3/sqlite3.h', 'utf8');
  const sqlite = /#define SQLITE_VERSION +"(.+)"/.exec(header)[1];
  return {
    name: 'record-bundled-packages',
    writeBundle(_, files) {
      for (const id of Object.values(files).flatMap(({ moduleIds = [] }) => moduleIds)) {
        const dir = /^\/.*\/node_modules\/(@[^/]+\/)?[^/]+/.exec(id)?.[0];
        // Stockade may itself lie in a node_modules.
        if (dir && dir !== process.cwd() && !packages.has(dir)) packages.set(dir, describe(dir));
      }
      const unique = new Map([...packages.values()].map((found) => [`${found.name} ${found.version}`, found]));
      const sorted = [...unique.keys()].sort().map((title) => ({ title, ...unique.get(title) }));
      const listed = sorted.map(({ name, version, license }) => ({ name, version, license }));
      writeFileSync('dist/bundled.json', JSON.stringify({ packages: listed, sqlite }));
      const notices = sorted.map(({ title, license, text }) => `==== ${title} (${license}) ====\n\n${text}\n`);
      writeFileSync('dist/licenses.txt', notices.join('\n'));
    },
  };
}
