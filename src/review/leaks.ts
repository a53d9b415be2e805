import { setImmediate as nextTurn } from 'node:timers/promises';
import { encodedForms } from '../gate/secret-forms.ts';

/** A shorter one turns up by chance. */
const MIN_LENGTH = 8;

export interface Sought {
  name: string;
  value: string;
}

/** The config's keys, logins and tokens, each named by its place. */
export function sensitiveIn(value: object, path: string[] = []): Sought[] {
  if ('sensitive' in value && typeof value.sensitive === 'string')
    return [{ name: path.join('.'), value: value.sensitive }];
  return Object.entries(value).flatMap(([key, inner]) =>
    inner && typeof inner === 'object' ? sensitiveIn(inner, [...path, key]) : [],
  );
}

export const worthSeeking = ({ value }: Sought): boolean => value.length >= MIN_LENGTH;

/** The search is made here, so that no value has to go into a sandbox. `text` has one byte to a character. */
export async function foundIn(text: string, sought: Sought[]): Promise<string[]> {
  const found: string[] = [];
  for (const { name, value } of sought) {
    if ([...new Set(encodedForms(value))].some((form) => text.includes(form))) found.push(name);
    await nextTurn();
  }
  return found;
}
