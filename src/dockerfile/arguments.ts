import { StockadeError } from '../core/errors.ts';
import { expand } from './expand.ts';
import type { Escape, Word } from './plan.ts';

export const invalid = (message: string, hint?: string): StockadeError =>
  new StockadeError('invalid_argument', message, { hint });

export const unsupported = (what: string, hint: string): StockadeError =>
  new StockadeError('unsupported', `${what} is not supported`, { hint });

function wordPattern(escapeCharacter: Escape): RegExp {
  const e = escapeCharacter === '`' ? '`' : '\\\\';
  return new RegExp(`(?:[^\\s'"${e}]+|${e}.?|'[^']*'?|"(?:[^"${e}]+|${e}.?)*"?)+`, 'gs');
}

/** Splits at white space that is neither quoted nor escaped. The words keep their quotes. */
export function splitWords(text: string, escapeCharacter: Escape): Word[] {
  return text.match(wordPattern(escapeCharacter)) ?? [];
}

/** Undefined for what is no JSON list, which Docker then reads as the shell form. */
export function jsonForm(text: string): string[] | undefined {
  let list: unknown[];
  try {
    if (!text.startsWith('[')) return undefined;
    list = JSON.parse(text);
  } catch {
    return undefined;
  }
  if (list.every((item) => typeof item === 'string')) return list;
  throw invalid('A list may hold only strings', 'Put each item in double quotes.');
}

/** `NAME=value` or `NAME`. */
export function splitPair(text: string): [name: string, value: string | undefined] {
  const [name = '', value] = text.split(/=(.*)/s);
  return [name, value];
}

/** The `--name=value` words that open an instruction's arguments. */
export class Flags {
  /** What follows them. */
  readonly rest: string;
  readonly #values = new Map<string, string[]>();

  constructor(keyword: string, text: string, known: string[], escapeCharacter: Escape) {
    let end = 0;
    for (const { 0: word, index } of text.matchAll(wordPattern(escapeCharacter))) {
      if (!word.startsWith('--')) break;
      end = index + word.length;
      if (word === '--') break;
      // As in Docker, a flag's quotes only hold it together, and do not keep variables from being expanded later.
      const [name, value = ''] = splitPair(word.slice(2).replace(/"([^"]*)"|'([^']*)'/g, '$1$2'));
      if (!known.includes(name.toLowerCase())) {
        const hint = known.length > 0 ? `It takes ${known.map((flag) => `--${flag}`).join(', ')}.` : 'It takes none.';
        throw invalid(`${keyword} has no flag --${name}`, hint);
      }
      const values = this.all(name.toLowerCase());
      values.push(value);
      this.#values.set(name.toLowerCase(), values);
    }
    this.rest = text.slice(end).trim();
  }

  all(name: string): string[] {
    return this.#values.get(name) ?? [];
  }

  one(name: string): string | undefined {
    const [value, another] = this.all(name);
    if (another !== undefined) throw invalid(`--${name} is given twice`);
    if (value === '') throw invalid(`--${name} has no value`, `Write --${name}=VALUE.`);
    return value;
  }

  isOn(name: string): boolean | undefined {
    const value = this.all(name).at(-1);
    return value === undefined ? undefined : parseSwitch(`--${name}`, value);
  }
}

export function parseSwitch(name: string, value: string): boolean {
  if (!/^(true|false|)$/i.test(value)) throw invalid(`${name} is true or false, not ${value}`);
  return value.toLowerCase() !== 'false';
}

export interface HeredocOpening {
  name: string;
  /** `<<-` drops the tabs that open each line. */
  dropsTabs: boolean;
  /** A name in quotes keeps the text as it is. */
  expands: boolean;
}

export function heredocOpening(word: Word): HeredocOpening | undefined {
  const [, dash, name] = /^\d*<<(-?)([^<-][^<]*)$/.exec(word) ?? [];
  if (name === undefined) return undefined;
  return { name: expand(name, (variable) => `$${variable}`), dropsTabs: dash === '-', expands: !/['"]/.test(name) };
}
