import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { Attention, NONCE_BYTES, nonceFrom, Seeker } from './handshake.ts';

const bytes = fc.uint8Array({ maxLength: 200 }).map((array) => Buffer.from(array));
const random = fc.uint8Array({ minLength: 16, maxLength: 16 });
const nonces = fc
  .uniqueArray(random, { minLength: 2, maxLength: 5, selector: String })
  .map((all) => all.map((each) => nonceFrom(Buffer.from(each))));
const shorter = fc.nat(NONCE_BYTES - 1);

test('all is discarded up to the nonce and nothing after it, whatever came first and however it is cut', () => {
  const property = fc.property(nonces, bytes, shorter, bytes, cuts, ([nonce, ...stale], garbage, part, rest, sizes) => {
    const session = Buffer.concat([rest, nonce]);
    const seeker = new Seeker(nonce);
    const given = [];
    const stream = Buffer.concat([garbage, ...stale, nonce.subarray(0, part), nonce, session]);
    for (const chunk of chunked(stream, sizes)) {
      const after = given.length > 0 ? chunk : seeker.after(chunk);
      if (after) given.push(after);
    }
    expect(Buffer.concat(given)).toEqual(session);
  });
  fc.assert(property);
});

test('the last nonce that rings is the one that is answered, even after half of another, from a buffer that is reused', () => {
  const property = fc.property(nonces, bytes, shorter, cuts, ([nonce, half, ...stale], garbage, part, sizes) => {
    const attention = new Attention();
    let answered;
    for (const chunk of chunked(Buffer.concat([garbage, ...stale, half.subarray(0, part), nonce]), sizes)) {
      answered = attention.latest(chunk) ?? answered;
      chunk.fill(0);
    }
    expect(answered).toEqual(nonce);
  });
  fc.assert(property);
});
