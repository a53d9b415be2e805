/**
 * `text + piece`. V8 keeps a sum as a tree, at some 50 bytes a piece, which is ten times a token. So it is copied flat
 * each time that it has grown by about a thirty-second.
 */
export function extended(text: string, piece: string): string {
  const shift = Math.max(7, 26 - Math.clz32(text.length));
  return text.length >> shift === (text.length + piece.length) >> shift ? text + piece : [text, piece].join('');
}
