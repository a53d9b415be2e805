import { readFileSync, statSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import { errnoOf } from '../core/errors.ts';
import { formatBytes } from '../core/units.ts';
import { MAX_FILE_BYTES, textOf } from './host-view.ts';

/**
 * What the config may draw on besides its own text. The server may run as another user, so all of it is read by whoever
 * starts or reloads the server.
 */
export interface Surroundings {
  env: NodeJS.ProcessEnv;
  /** A path, from the config's directory. It parses to the file's text. */
  file: z.ZodType<string>;
}

export function surroundingsOf(
  configPath: string,
  env: NodeJS.ProcessEnv,
  onRead?: (path: string) => void,
): Surroundings {
  const file = z.string({ error: 'expected the path of a file' }).transform((name, context) => {
    const path = resolve(dirname(configPath), name);
    onRead?.(path);
    let why = `it is larger than ${formatBytes(MAX_FILE_BYTES)}`;
    try {
      const bytes = statSync(path).size <= MAX_FILE_BYTES && readFileSync(path);
      // As PowerShell's ">" writes it.
      if (bytes && /^(fffe|feff)/.test(bytes.toString('hex', 0, 2))) why = 'it is UTF-16; save it as UTF-8';
      else if (bytes) return textOf(bytes);
    } catch (error) {
      why = errnoOf(error) ?? 'that is no path';
    }
    context.addIssue({ code: 'custom', message: `cannot read ${path}: ${why}` });
    return z.NEVER;
  });
  return { env, file };
}
