/** What a terminal acts on, or draws as nothing or as a space; marks that pile up over other rows; our own brackets. */
export const UNSAFE = /[\p{C}\p{DI}\u2800‹›]|(?! )\p{Z}|(?<=^|\p{M}{2})\p{M}/gu;
/** A head has one byte to a character, and no known encoding. */
export const NOT_ASCII = /[^ -~]/gu;

/** For a person who must know just what a text holds. No two texts come out the same. */
export const escaped = (text: string, unsafe: RegExp): string =>
  text.replace(unsafe, (found) => `‹${found.codePointAt(0)?.toString(16).toUpperCase().padStart(2, '0')}›`);

export function* hexDump(bytes: Uint8Array): Generator<string> {
  for (let at = 0; at < bytes.length; at += 16) {
    const row = [...bytes.subarray(at, at + 16)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, '0')).join('');
    const text = String.fromCharCode(...row).replace(NOT_ASCII, '.');
    yield `${at.toString(16).padStart(6, '0')}  ${hex.replace(/.{4}/g, '$& ').padEnd(40)} ${text}`;
  }
}
