const MARK = '\x01';
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are the subject
const UNFIT = /[\0\x01\p{Surrogate}]/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are the subject
const ESCAPED = /\x01([0-9a-f]{4})/g;

/**
 * PostgreSQL's text holds neither NUL nor half of a surrogate pair, and a guest can send both. They are escaped, with
 * the least character that it does hold, so that well-formed texts keep their order and their prefixes.
 */
export const toPostgresText = (text: string): string =>
  text.replace(UNFIT, (found) => MARK + found.charCodeAt(0).toString(16).padStart(4, '0'));

export const fromPostgresText = (text: string): string =>
  text.includes(MARK) ? text.replace(ESCAPED, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16))) : text;
