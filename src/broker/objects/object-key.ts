import { z } from 'zod';

/** As in S3. */
export const MAX_KEY_BYTES = 1024;

/** A key is only ever a value in a row. These rules keep it whole in a URL, and harmless where a caller saves it. */
export const objectKey = z
  .string()
  .refine((key) => key !== '' && Buffer.byteLength(key) <= MAX_KEY_BYTES, {
    error: `expected 1 to ${MAX_KEY_BYTES} bytes`,
    abort: true,
  })
  .refine((key) => !/[\p{Cc}\p{Cs}\\]/u.test(key), { error: 'expected text with no control character or backslash' })
  .refine((key) => key.split('/').every((part) => !/^\.{0,2}$/.test(part)), {
    error: 'expected names joined by "/", none of them empty, "." or ".."',
  });

export const encodeKey = (key: string): string => key.split('/').map(encodeURIComponent).join('/');

export function decodeKey(path: string): string | undefined {
  try {
    return objectKey.parse(decodeURIComponent(path));
  } catch {
    return undefined;
  }
}
