import { StockadeError } from '../../core/errors.ts';

export type ModeChange = (mode: number, isDirectory: boolean) => number;

const WHO: Record<string, number> = { u: 0o4700, g: 0o2070, o: 0o1007, a: 0o7777 };
const WHAT: Record<string, number> = { r: 0o444, w: 0o222, x: 0o111, s: 0o6000, t: 0o1000 };
const SHIFTS: Record<string, number> = { u: 6, g: 3, o: 0 };

const union = (letters: string, bits: (letter: string) => number | undefined): number =>
  [...letters].reduce((all, letter) => all | (bits(letter) ?? 0), 0);

/** Reads a mode as `chmod` does, with no umask. */
export function parseModeChange(text: string): ModeChange {
  if (/^0*[0-7]{1,4}$/.test(text)) return () => Number.parseInt(text, 8);
  const actions = text.split(',').flatMap((clause) => {
    const [, who, rest] = /^([ugoa]*)((?:[-+=](?:[ugo]|[rwxXst]*))+)$/.exec(clause) ?? [];
    if (rest === undefined) {
      throw new StockadeError('invalid_argument', `${JSON.stringify(text)} is not a mode`, {
        hint: 'Give one such as 755 or u+x.',
      });
    }
    const scope = union(who || 'a', (letter) => WHO[letter]);
    return rest.split(/(?=[-+=])/).map((action) => ({ scope, operator: action[0], letters: action.slice(1) }));
  });
  return (original, isDirectory) =>
    actions.reduce((mode, { scope, operator, letters }) => {
      const bitsOf = (letter: string): number | undefined => {
        if (letter === 'X') return isDirectory || mode & 0o111 ? 0o111 : 0;
        return WHAT[letter] ?? ((mode >> (SHIFTS[letter] as number)) & 7) * 0o111;
      };
      const bits = scope & union(letters, bitsOf);
      return operator === '-' ? mode & ~bits : (operator === '=' ? mode & ~scope : mode) | bits;
    }, original);
}
