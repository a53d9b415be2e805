import type { Problem } from './destination.ts';

const MAX_PATTERN_LENGTH = 1024;
const MAX_PATH_LENGTH = 8192;
const MAX_READINGS = 16;

/** Servers disagree on whether these mean the same when escaped, so the first reading keeps their escapes. */
const DISPUTED = /[\w.:/;?#%*-]/;

const unescaped = (path: string, which: RegExp): string =>
  path.replace(/%[\dA-F]{2}/g, (code) => {
    const character = String.fromCharCode(Number.parseInt(code.slice(1), 16));
    return which.test(character) ? character : code;
  });
const withoutParameters = (path: string): string => path.replace(/;[^/]*/g, '');

/** What one server or another does to a path before it routes it. A reading is any selection of these, in order. */
const HABITS: ((path: string) => string)[] = [
  (path) => unescaped(path, /[\w.:-]/),
  withoutParameters,
  (path) => unescaped(path, /[/;]/),
  (path) => path.normalize('NFKC'),
  (path) => path.replace(/(?:%3F|%23|[?#]).*/s, ''),
  withoutParameters,
  (path) => path.replace(/;.*/s, ''),
  (path) => path.replace(/\/{2,}/g, '/'),
];

/** Bytes, one to a character, as text with only the disputed escapes left. Undefined if they are not UTF-8. */
function firstReading(bytes: string): string | undefined {
  try {
    const escaped = bytes.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`);
    return decodeURIComponent(
      escaped.replace(/%([0-7][\da-f])/gi, (code, hex: string) =>
        DISPUTED.test(String.fromCharCode(Number.parseInt(hex, 16))) ? `%25${hex.toUpperCase()}` : code,
      ),
    );
  } catch {
    return undefined;
  }
}

function readings(bytes: string): string[] | Problem {
  if (!bytes.startsWith('/')) return { problem: 'does not start with /' };
  if (bytes.includes('#')) return { problem: 'has a #' };
  const first = firstReading(bytes);
  if (first === undefined) return { problem: 'has a broken escape, or bytes that are not UTF-8' };
  const plain = unescaped(first, /./).normalize('NFKC');
  if (/[\p{Cc}\\]/u.test(plain)) return { problem: 'has a backslash or a control character' };
  if (/%(?:[\da-f]{2}|u[\da-f]{4})/i.test(plain)) return { problem: 'is escaped twice' };
  // Windows drops the dots and spaces at the end of a name.
  if (/\/ *\.[. ]*(?:$|[/;?#])/.test(plain)) return { problem: 'has a . or .. segment' };
  const all = new Set([first]);
  if (/[^ -~]|[%;]|\/\//.test(first)) for (const habit of HABITS) for (const path of [...all]) all.add(habit(path));
  return all.size > MAX_READINGS ? { problem: 'can be read in too many ways' } : [...all];
}

const withoutQuery = (target: string): string => target.split('?', 1)[0] as string;

/** Every path that a server may take a request's target for, the literal one first. */
export function readTarget(target: string): string[] | Problem {
  const path = withoutQuery(target);
  if (path.length > MAX_PATH_LENGTH) return { problem: `is longer than ${MAX_PATH_LENGTH} bytes` };
  return readings(path.replaceAll('*', '%2A'));
}

/** The same for a rule's pattern, in which only a bare `*` is a wildcard. */
export function readPattern(pattern: string): string[] | Problem {
  if (pattern.length > MAX_PATTERN_LENGTH) return { problem: `is longer than ${MAX_PATTERN_LENGTH} characters` };
  if (pattern.includes('?')) return { problem: 'has a query, which rules do not look at' };
  if (/[^/]\*\*|\*\*[^/]/.test(pattern)) return { problem: 'has a ** that is not a whole segment, as in /docs/**' };
  return readings(Buffer.from(pattern).toString('latin1'));
}

/** The pattern that matches just the path of this target, in printable ASCII. */
export function patternFor(target: string): string {
  const escaped = (byte: string): string => `%${byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`;
  return withoutQuery(target).replace(/[^!-~]|[*"'`\\]/g, escaped);
}
