import fc from 'fast-check';

/** Sizes for `chunked`, most of them small enough to split a header, a marker or a character. */
export const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 200 })), {
  minLength: 1,
});

/** Cuts `bytes` into pieces of these sizes, over and over. */
export function chunked(bytes: Buffer, sizes: number[]): Buffer[] {
  const chunks: Buffer[] = [];
  for (let at = 0; at < bytes.length; ) {
    chunks.push(bytes.subarray(at, (at += sizes[chunks.length % sizes.length] as number)));
  }
  return chunks;
}
