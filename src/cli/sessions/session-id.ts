import { StockadeError } from '../../core/errors.ts';

export function parseSessionId(text: string): string {
  if (/^n[0-9a-f]{19}$/.test(text)) return text;
  throw new StockadeError('not_found', `The session ${text} was not found`, {
    hint: 'See "stockade agent ls" for the ids.',
  });
}
