import { ERROR_TABLE, StockadeError } from '../core/errors.ts';
import { terminalText } from '../core/terminal-text.ts';
import { say } from '../setup/progress.ts';

/** Tells the user, and gives the exit status. A message may quote a guest, so it is escaped, and further lines are indented. */
export function report(cause: unknown): number {
  const { code, message } = StockadeError.from(cause);
  say(message.split('\n').map(terminalText).join('\n  '));
  return ERROR_TABLE[code].exit;
}
