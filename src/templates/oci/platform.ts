import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { listed } from '../../policy/wording.ts';

const word = z
  .string()
  .regex(/^[\w.-]{0,32}$/)
  .nullish();

export const platformKeys = { os: word, architecture: word, variant: word };
export type Platform = z.output<z.ZodObject<typeof platformKeys>>;

export const ARCHITECTURE = process.arch === 'x64' ? 'amd64' : process.arch;

/** A config may leave its platform unsaid, as `docker import` once did. */
export function runsHere({ os, architecture }: Platform): boolean {
  return (os || 'linux') === 'linux' && (architecture || ARCHITECTURE) === ARCHITECTURE;
}

/** A later variant needs instructions that this processor may lack. */
export const isBaseline = ({ variant }: Platform): boolean => /^(v1|v8)?$/.test(variant ?? '');

export function wrongPlatform(offered: Platform[]): StockadeError {
  // Attestations lie in an index as images for "unknown/unknown".
  const names = offered
    .filter(({ os }) => os !== 'unknown')
    .map(({ os, architecture, variant }) => [os, architecture, variant].filter(Boolean).join('/'));
  return new StockadeError(
    'unsupported',
    `This machine is linux/${ARCHITECTURE}, and the image is only for ${listed(names) || 'no platform'}`,
    { hint: `Build it with --platform linux/${ARCHITECTURE}.` },
  );
}
