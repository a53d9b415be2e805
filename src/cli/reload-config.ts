import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { configStamp } from '../config/data-dir.ts';
import { loadConfig } from '../config/load.ts';
import { buildId, configFileOf } from '../config/reloading.ts';
import { StockadeError } from '../core/errors.ts';
import { say } from '../setup/progress.ts';

/** Loads the server's file here, since the server may be a user who cannot read it. With `path`, it must be that file. */
export async function reloadConfig(client: ApiClient, dataDir: string, path?: string): Promise<void> {
  const file = configFileOf(dataDir);
  if (!file || (path && path !== file.path)) {
    throw new StockadeError('unsupported', `The server was started with ${file?.path ?? 'a file that is not known'}`, {
      hint: 'Restart it; sandboxes run on meanwhile.',
    });
  }
  const json = { build: buildId(), stamp: configStamp(file.path), config: loadConfig(file.path, file) };
  const { changed, needsRestart } = await client.call<{ changed: string[]; needsRestart: string[] }>(
    'POST',
    `${ADMIN}/config/reload`,
    { json },
  );
  say(`reloaded ${file.path}; ${changed.length > 0 ? `changed: ${changed.join(', ')}` : 'nothing changed'}`);
  for (const key of needsRestart) say(`"${key}" keeps its old values until the server is restarted`);
}
