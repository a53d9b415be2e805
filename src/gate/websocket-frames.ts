import type { Filter } from '../core/splice.ts';

/** The length of the frame that starts so (RFC 6455, 5.2), once enough of its head has come to tell. */
function frameLength(head: Buffer): number | undefined {
  const [, second] = head;
  if (second === undefined) return undefined;
  const short = second & 127;
  const size = short < 126 ? 2 : short === 126 ? 4 : 10;
  if (head.length < size) return undefined;
  const payload = size === 2 ? short : size === 4 ? head.readUInt16BE(2) : Number(head.readBigUInt64BE(2));
  return size + (second & 128 ? 4 : 0) + payload;
}

/** Holds nothing back past the end of a WebSocket's frame, since the next may come only in answer to it. */
export function frameByFrame(filter: Filter): Filter {
  let head: number[] = [];
  let left = 0;
  return {
    push(chunk) {
      const out: Buffer[] = [];
      let from = 0;
      for (let at = 0; at < chunk.length; ) {
        if (left === 0) {
          head.push(chunk[at++] as number);
          const length = frameLength(Buffer.from(head));
          if (length === undefined) continue;
          left = length - head.length;
          head = [];
        }
        const step = Math.min(left, chunk.length - at);
        at += step;
        left -= step;
        if (left === 0) out.push(filter.push(chunk.subarray(from, (from = at))), filter.rest());
      }
      return Buffer.concat([...out, filter.push(chunk.subarray(from))]);
    },
    rest: () => filter.rest(),
  };
}
