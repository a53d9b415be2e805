import type { z } from 'zod';
import type { Sensitive } from '../core/sensitive.ts';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

/** Keys are in hex. */
export interface SecretsSettings {
  /** Unset: the server keeps one in its state directory. */
  masterKey?: Sensitive;
  /** The one that `masterKey` takes over from. */
  previousMasterKey?: Sensitive;
}

/** Only random bytes will do: nothing here slows the guessing of a phrase. */
export function parseKey(text: string): string | undefined {
  if (/^[0-9a-f]{64}$/i.test(text)) return text.toLowerCase();
  return /^[\w+/-]{43}=?$/.test(text) ? Buffer.from(text, 'base64').toString('hex') : undefined;
}

export const secretsSection = ({ env, file }: Surroundings): z.ZodType<SecretsSettings> =>
  section({ masterKeyFile: file.optional(), previousMasterKeyFile: file.optional() }).transform((files, context) => {
    const read = (setting: keyof typeof files, variable: string): Sensitive | undefined => {
      const refuse = (message: string): void => context.addIssue({ code: 'custom', path: [setting], message });
      const sources = { 'the file': files[setting], [variable]: env[variable] || undefined };
      const keys = Object.entries(sources).flatMap(([source, text]) => {
        const key = text === undefined ? [] : parseKey(text.trim());
        if (!key) refuse(`expected ${source} to hold 32 bytes in hex or base64, as from "openssl rand -hex 32"`);
        return key ?? [];
      });
      if (new Set(keys).size > 1) refuse(`${variable} is set too, to another key; remove one of them`);
      return keys[0] ? { sensitive: keys[0] } : undefined;
    };
    return {
      masterKey: read('masterKeyFile', 'STOCKADE_MASTER_KEY'),
      previousMasterKey: read('previousMasterKeyFile', 'STOCKADE_PREVIOUS_MASTER_KEY'),
    };
  });
