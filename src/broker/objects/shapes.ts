import { z } from 'zod';
import { MAX_KEY_BYTES, objectKey } from './object-key.ts';

export const METHODS = ['GET', 'PUT', 'DELETE'] as const;

export type Method = (typeof METHODS)[number];

const MAX_LISTED = 1000;

export const urlRequest = (maxSeconds: number) =>
  z.strictObject({
    key: objectKey,
    method: z.string().toUpperCase().pipe(z.enum(METHODS)),
    expiresInSeconds: z.int().min(1).max(maxSeconds).default(300),
  });

export const urlSchema = z.object({ url: z.string(), method: z.enum(METHODS), expiresAt: z.iso.datetime() });

export const listQuery = z.strictObject({
  prefix: z.string().max(MAX_KEY_BYTES).default(''),
  after: z.string().max(MAX_KEY_BYTES).default(''),
  limit: z.coerce.number().int().min(1).max(MAX_LISTED).default(MAX_LISTED),
});

const objectSchema = z.object({ key: z.string(), bytes: z.int(), sha256: z.string(), modifiedAt: z.iso.datetime() });

export const listingSchema = z.object({
  objects: z.array(objectSchema),
  /** What to give as `after`, if there are more. */
  next: z.string().optional(),
  usedBytes: z.int(),
});

export type UrlRequest = z.infer<ReturnType<typeof urlRequest>>;
export type UrlJson = z.infer<typeof urlSchema>;
export type ListQuery = z.infer<typeof listQuery>;
export type ObjectJson = z.infer<typeof objectSchema>;
export type Listing = z.infer<typeof listingSchema>;
