import { createHash } from 'node:crypto';
import { noteBulkBytes } from '../../core/bulk-garbage.ts';
import { StockadeError } from '../../core/errors.ts';
import { sha256 } from '../../core/ids.ts';

export const digestOf = (bytes: Buffer): string => `sha256:${sha256(bytes)}`;

const altered = (digest: string): StockadeError =>
  new StockadeError('invalid_argument', `What was sent as ${digest} does not have that digest`, {
    hint: 'It is damaged, or was altered on its way. Nothing of it was kept.',
  });

export function requireDigest(bytes: Buffer, digest: string): Buffer {
  if (digestOf(bytes) !== digest) throw altered(digest);
  return bytes;
}

/** Passes bytes on, and throws in place of ending unless they were the ones named. */
export async function* verified(
  source: AsyncIterable<Buffer>,
  digest: string,
  maxBytes: number,
): AsyncGenerator<Buffer> {
  const hash = createHash('sha256');
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > maxBytes) throw altered(digest);
    hash.update(chunk);
    noteBulkBytes(chunk.length);
    yield chunk;
  }
  if (`sha256:${hash.digest('hex')}` !== digest) throw altered(digest);
}
