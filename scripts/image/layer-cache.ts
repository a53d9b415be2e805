import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { StockadeError } from '../../src/core/errors.ts';
import { sha256 } from '../../src/core/ids.ts';
import { readJsonFile, writeJsonFile } from '../../src/core/json-file.ts';
import { MiB } from '../../src/core/units.ts';
import { hostCommand } from '../../src/setup/host-command.ts';

export interface LayerRecipe {
  name: string;
  /** All that its content depends on. */
  inputs: unknown;
  /** Makes the layer's files in `root`. `work` is private, and goes afterwards. */
  fill(root: string, work: string): Promise<void> | void;
}

/** A tar file, not compressed, so that its digest is also that of its content. */
export interface Layer {
  path: string;
  digest: string;
  size: number;
}

async function pack(root: string, path: string): Promise<Layer> {
  const flags = ['--create', '--sort=name', '--numeric-owner', '--blocking-factor=512', `--directory=${root}`];
  const tar = spawn('tar', [...flags, ...fs.readdirSync(root)], { stdio: ['ignore', 'pipe', 'inherit'] });
  const hash = createHash('sha256');
  const file = fs.createWriteStream(path, { highWaterMark: 4 * MiB });
  tar.stdout.on('data', (piece) => hash.update(piece));
  const [[status]] = await Promise.all([once(tar, 'close'), pipeline(tar.stdout, file)]);
  if (status !== 0) throw new StockadeError('unavailable', 'tar failed, with the output above');
  return { path, digest: `sha256:${hash.digest('hex')}`, size: file.bytesWritten };
}

/** Keeps the last build of each layer. So a new version of the program leaves the digests of the large ones as they were. */
export class LayerCache {
  readonly #dir: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  /** Side by side. It leaves nothing in flight when one fails. */
  async provide(recipes: LayerRecipe[]): Promise<Layer[]> {
    const layers = recipes.map((recipe) => this.#provide(recipe));
    await Promise.allSettled(layers);
    return Promise.all(layers);
  }

  async #provide({ name, inputs, fill }: LayerRecipe): Promise<Layer> {
    const [stem, key] = [`${this.#dir}/${name}`, sha256(JSON.stringify(inputs))];
    const kept = readJsonFile<Layer & { key: string }>(`${stem}.json`);
    if (kept?.key === key && fs.statSync(kept.path, { throwIfNoEntry: false })?.size === kept.size) return kept;
    const clear = (): Promise<string> => hostCommand(['rm', '-rf', '--one-file-system', `${stem}.work`]);
    fs.rmSync(`${stem}.json`, { force: true });
    await clear();
    try {
      fs.mkdirSync(`${stem}.work/root`, { recursive: true });
      await fill(`${stem}.work/root`, `${stem}.work`);
      const layer = await pack(`${stem}.work/root`, `${stem}.tar`);
      writeJsonFile(`${stem}.json`, { ...layer, key });
      return layer;
    } finally {
      await clear();
    }
  }
}
