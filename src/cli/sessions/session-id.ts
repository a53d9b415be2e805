import { StockadeError } from '../../core/errors.ts';

export const isSessionId = (text: string): boolean => /^n[0-9a-f]{19}$/.test(text);

export function parseSessionId(text: string): string {
  if (isSessionId(text)) return text;
  throw new StockadeError('not_found', `The session ${text} was not found`, {
    hint: 'See "stockade agent ls" for the ids.',
  });
}
