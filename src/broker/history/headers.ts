import type { IncomingHttpHeaders } from 'node:http';
import { StockadeError } from '../../core/errors.ts';

export const MAIN_CONVERSATION = 'main';

export function conversationOf({ 'stockade-conversation': name }: IncomingHttpHeaders): string | undefined {
  if (name === undefined || /^\w[\w.-]{0,63}$/.test(String(name))) return name as string | undefined;
  throw new StockadeError(
    'invalid_argument',
    'Stockade-Conversation must be 1 to 64 letters, digits, "_", "-" and "."',
  );
}

/** The exchange that a request asks to continue. */
export function startOf({ 'stockade-history': start }: IncomingHttpHeaders): 'latest' | number | undefined {
  if (start === undefined) return undefined;
  if (/^latest$/i.test(String(start))) return 'latest';
  if (/^[1-9]\d{0,8}$/.test(String(start))) return Number(start);
  throw new StockadeError('invalid_argument', 'Stockade-History must be "latest", or the number of an exchange');
}
