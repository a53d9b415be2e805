// Writes a declaration file beside each export in dist/. It takes seconds, so a checkout's own build leaves it out.
import { isAbsolute } from 'node:path';
import { build } from 'rolldown';
import { dts } from 'rolldown-plugin-dts';
import { EXPORTS, isDependency, isPeer } from './exports.js';

const onlyWhatConsumersHave = {
  name: 'only-what-consumers-have',
  generateBundle(_, files) {
    for (const { fileName, code = '' } of Object.values(files)) {
      for (const [, id] of code.matchAll(/^(?:import|export) .* from "([^.].*)";$/gm)) {
        if (!id.startsWith('node:') && !isPeer(id) && !isDependency(id))
          this.error(`${fileName} needs the types of ${id}, which is neither a dependency nor a peer`);
      }
    }
  },
};

await build({
  input: EXPORTS,
  platform: 'node',
  external: (id, importer) => Boolean(importer) && !id.startsWith('.') && !isAbsolute(id),
  checks: { bundlerTimings: false },
  plugins: [dts({ emitDtsOnly: true }), onlyWhatConsumersHave],
  output: {
    dir: 'dist',
    entryFileNames: '[name].mjs',
    chunkFileNames: 'types-[name].mjs',
    postBanner: '/// <reference types="node" />',
  },
});
