import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { hostCommand } from '../../src/setup/host-command.ts';

export const NODE_PREFIX = resolve(process.execPath, '../..');

/** The current LTS line, from conda-forge. `test/heavy/run` puts it there. */
export const NODE_LTS = '/var/cache/stockade-test/node-lts';

/** Relative to a home directory. */
export const NVM_BIN = `.nvm/versions/node/${process.version}/bin`;

/** Lays the running Node out under `home` as nvm does, with as much of `nvm.sh` as a script would call. */
export async function copyNode(home: string, { withNpm }: { withNpm: boolean }): Promise<void> {
  const prefix = resolve(home, NVM_BIN, '..');
  for (const part of ['bin/node', ...(withNpm ? ['include/node', 'lib/node_modules/npm'] : [])]) {
    mkdirSync(resolve(prefix, part, '..'), { recursive: true });
    await hostCommand(['cp', '-a', `${NODE_PREFIX}/${part}`, `${prefix}/${part}`]);
  }
  for (const name of withNpm ? ['npm', 'npx'] : []) {
    symlinkSync(`../lib/node_modules/npm/bin/${name}-cli.js`, `${prefix}/bin/${name}`);
  }
  const script = `PATH="$HOME/${NVM_BIN}:$PATH"\nnvm() { [ "$1" = which ] && echo "$HOME/${NVM_BIN}/node"; }\n`;
  writeFileSync(`${home}/.nvm/nvm.sh`, script);
}
