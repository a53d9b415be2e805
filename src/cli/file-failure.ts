import { getSystemErrorMap } from 'node:util';
import { errnoOf, StockadeError } from '../core/errors.ts';

/** Puts a system error on a file that the user named into words. Any other error is given back. */
export function fileFailure(verb: 'read' | 'write', file: string, error: unknown): unknown {
  const errno = errnoOf(error);
  if (!errno) return error;
  const reason = errno === 'EISDIR' ? 'it is a directory' : new Map(getSystemErrorMap().values()).get(errno);
  return new StockadeError('invalid_argument', `Cannot ${verb} ${file}${reason ? `: ${reason}` : ''} (${errno})`);
}
