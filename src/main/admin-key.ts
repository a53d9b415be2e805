import { StockadeError } from '../core/errors.ts';
import { API_KEY_PATTERN } from '../core/ids.ts';

export const MAKE_ADMIN_KEY = 'Make one with: echo e2b_$(openssl rand -hex 20)';

export function givenAdminKey(): string | undefined {
  const key = process.env.STOCKADE_API_KEY || undefined;
  if (key === undefined || API_KEY_PATTERN.test(key)) return key;
  throw new StockadeError('invalid_argument', 'STOCKADE_API_KEY must be "e2b_" and 16 to 128 lowercase hex digits', {
    hint: MAKE_ADMIN_KEY,
  });
}
