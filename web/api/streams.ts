import { StockadeError } from '../../src/core/errors.ts';
import { bytes as formatBytes } from '../text/format.ts';
import { remoteError } from './call.ts';

const HEADER_BYTES = 5;
const [ERROR, DONE] = [1, 2];

export type Bytes = Uint8Array<ArrayBuffer>;
export type Frame = { bytes: Bytes; value?: undefined } | { value: Record<string, unknown>; bytes?: undefined };

export const fromBase64 = (text: string): Bytes => Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));

export const toBase64 = (bytes: Bytes): string => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));

/** Undefined if it is not text. With `isCut`, it may stop inside a character. */
export function asText(bytes: Bytes, isCut = false): string | undefined {
  if (bytes.includes(0)) return undefined;
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
  } catch {
    return undefined;
  }
}

async function* chunksOf(stream: ReadableStream<Bytes> | null): AsyncGenerator<Bytes> {
  const reader = stream?.getReader();
  if (!reader) return;
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** A guest decides how much comes. Whatever it is, a browser takes the result for a download, and never for a page. */
export async function readAtMost(stream: ReadableStream<Bytes> | null, maxBytes: number, hint?: string): Promise<Blob> {
  const parts: Bytes[] = [];
  let size = 0;
  for await (const chunk of chunksOf(stream)) {
    size += chunk.length;
    if (size > maxBytes)
      throw new StockadeError('too_large', `This is over ${formatBytes(maxBytes)}, too much for a page`, { hint });
    parts.push(chunk);
  }
  return new Blob(parts, { type: 'application/octet-stream' });
}

export const bytesOf = async (blob: Blob): Promise<Bytes> => new Uint8Array(await blob.arrayBuffer());

export function messageFrame(value: object): Blob {
  const payload = new Blob([JSON.stringify(value)]);
  const header = new DataView(new ArrayBuffer(HEADER_BYTES));
  header.setUint32(1, payload.size);
  return new Blob([header, payload]);
}

/** The frames of src/core/frames.ts, up to the last. It throws an error frame, and fails if the stream is cut. */
export async function* framesOf(response: Response): AsyncGenerator<Frame> {
  let held = new Uint8Array();
  for await (const chunk of chunksOf(response.body)) {
    const joined = new Uint8Array(held.length + chunk.length);
    joined.set(held);
    joined.set(chunk, held.length);
    for (held = joined; held.length >= HEADER_BYTES; ) {
      const end = HEADER_BYTES + new DataView(held.buffer, held.byteOffset).getUint32(1);
      if (held.length < end) break;
      const [kind = 0, bytes] = [held[0], held.subarray(HEADER_BYTES, end)];
      held = held.subarray(end);
      if (kind > DONE) {
        yield { bytes };
        continue;
      }
      const value = JSON.parse(new TextDecoder().decode(bytes));
      if (kind === ERROR || (kind === DONE && value.error)) throw remoteError(value.error ?? value);
      if (kind === DONE) return;
      yield { value };
    }
  }
  throw new StockadeError('unavailable', 'The connection to the server was lost');
}
