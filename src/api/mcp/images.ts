import type { ImageContent } from '@modelcontextprotocol/server';
import { formatBytes, MiB } from '../../core/units.ts';

/** Of one result. Past these a provider may refuse the request, and then every later one of that conversation. */
export const MAX_IMAGE_BYTES = 3 * MiB;
export const MAX_IMAGE_SIDE = 8000;
const MAX_IMAGES = 8;

type Size = [width: number, height: number];

function jpegSize(bytes: Buffer): Size {
  for (let at = 2; ; at += bytes[at + 1] === 0xff ? 1 : 2 + bytes.readUInt16BE(at + 2)) {
    const marker = bytes.readUInt16BE(at);
    const startsFrame = marker >= 0xffc0 && marker <= 0xffc2;
    if (startsFrame) return [bytes.readUInt16BE(at + 7), bytes.readUInt16BE(at + 5)];
  }
}

function webpSize(bytes: Buffer): Size {
  const kind = bytes.toString('latin1', 12, 16);
  if (kind === 'VP8X') return [bytes.readUIntLE(24, 3) + 1, bytes.readUIntLE(27, 3) + 1];
  if (kind === 'VP8 ') return [bytes.readUInt16LE(26) & 0x3fff, bytes.readUInt16LE(28) & 0x3fff];
  const bits = bytes.readUInt32LE(21);
  return [(bits & 0x3fff) + 1, ((bits >> 14) & 0x3fff) + 1];
}

/** The signatures are in hex. */
const FORMATS: { mimeType: string; signature: RegExp; sizeOf(bytes: Buffer): Size }[] = [
  { mimeType: 'image/png', signature: /^89504e470d0a1a0a/, sizeOf: (b) => [b.readUInt32BE(16), b.readUInt32BE(20)] },
  { mimeType: 'image/jpeg', signature: /^ffd8ff/, sizeOf: jpegSize },
  { mimeType: 'image/gif', signature: /^474946383[79]61/, sizeOf: (b) => [b.readUInt16LE(6), b.readUInt16LE(8)] },
  { mimeType: 'image/webp', signature: /^52494646.{8}57454250/, sizeOf: webpSize },
];

export function imageFormatOf(bytes: Buffer): (typeof FORMATS)[number] | undefined {
  return FORMATS.find(({ signature }) => signature.test(bytes.toString('hex', 0, 12)));
}

function headerOf(bytes: Buffer): { mimeType: string; size: Size } | undefined {
  const format = imageFormatOf(bytes);
  try {
    return format && { mimeType: format.mimeType, size: format.sizeOf(bytes) };
  } catch {
    // It ends before its size.
    return undefined;
  }
}

/** The images of one result. They are the guest's bytes, of which only the header is read. */
export class Images {
  readonly content: ImageContent[] = [];
  #bytes = 0;

  /** Gives the words that stand for it in the text: what it is, or why it is left out. */
  add(bytes: Buffer): { isShown: boolean; text: string } {
    const leftOut = (why: string) => ({ isShown: false, text: `An image is not shown, because ${why}` });
    if (this.content.length === MAX_IMAGES) return leftOut(`a result may have ${MAX_IMAGES}.`);
    if (this.#bytes + bytes.length > MAX_IMAGE_BYTES)
      return leftOut(`a result's images may take ${formatBytes(MAX_IMAGE_BYTES)}. Make a smaller copy, and read that.`);
    const header = headerOf(bytes);
    if (!header || header.size.includes(0)) return leftOut('it is damaged, or is no PNG, JPEG, GIF or WebP.');
    const size = header.size.join('x');
    if (Math.max(...header.size) > MAX_IMAGE_SIDE)
      return leftOut(
        `it is ${size}, and a side may have ${MAX_IMAGE_SIDE} pixels. Make a smaller copy, and read that.`,
      );
    this.#bytes += bytes.length;
    this.content.push({ type: 'image', mimeType: header.mimeType, data: bytes.toString('base64') });
    return { isShown: true, text: `Image ${this.content.length}, ${size}` };
  }
}
