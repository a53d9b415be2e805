import { StockadeError } from '../core/errors.ts';
import { ApiClient } from './api-client.ts';

export interface StockadeOptions {
  /** Default: STOCKADE_API_URL, or else E2B_API_URL. */
  url?: string;
  /** Default: STOCKADE_API_KEY, or else E2B_API_KEY. */
  key?: string;
}

export const urlInEnvironment = (): string | undefined => process.env.STOCKADE_API_URL || process.env.E2B_API_URL;

export function givenServer({
  url = urlInEnvironment(),
  key = process.env.STOCKADE_API_KEY || process.env.E2B_API_KEY,
}: StockadeOptions): ApiClient {
  if (!url || !key || !/^https?:\/\//.test(url)) {
    throw new StockadeError('invalid_argument', "The client needs a server's address and a key", {
      hint: 'Pass { url, key }, or first run: eval "$(stockade env)"',
    });
  }
  return new ApiClient(url.replace(/\/+$/, ''), key.trim());
}
