import { randomInt } from 'node:crypto';
import type { WholeApproval } from '../approvals/approval.ts';
import { formatBytes } from '../core/units.ts';
import { INTERRUPTED, type Keyboard } from './keyboard.ts';
import { ownRows, requestRows } from './request-text.ts';

export type Choice = { verb: 'approve' } | { verb: 'deny'; note?: string } | { verb: 'skip' } | { verb: 'interrupt' };

/** No two look alike, and neither `n` nor `s` is among them. */
const CODE_LETTERS = 'acdefhjkmprtwxy34679';
const CODE_LENGTH = 4;
const MIN_PAGE_ROWS = 4;

function gistOf({ request, tool, deployment, summary, method, host, port, bodyBytes }: WholeApproval): string {
  if (deployment) return summary;
  if (tool) return `this call of ${tool}, with ${formatBytes(bodyBytes)} of arguments`;
  const body = bodyBytes > 0 ? `${formatBytes(bodyBytes)} of body` : 'no body';
  return request ? `this ${method} to ${host}:${port}, with ${body}` : `this connection to ${host}:${port}`;
}

/**
 * Shows a request a screen at a time, and takes the answer. Undefined if `signal` fires first. Only a code that is
 * made here approves, so neither a prompt that the guest drew nor keys that it coaxed out earlier can.
 */
export async function promptFor(
  approval: WholeApproval,
  keyboard: Keyboard,
  signal: AbortSignal,
): Promise<Choice | undefined> {
  await keyboard.discardInput();
  if (signal.aborted) return undefined;
  const code = Array.from({ length: CODE_LENGTH }, () => CODE_LETTERS[randomInt(CODE_LETTERS.length)]).join('');
  const columns = Math.max(20, keyboard.size.columns - 1);
  const own = (...lines: string[]): string[] => lines.flatMap((line) => [...ownRows(line, columns)]);
  const more = own(
    'NOT ALL OF IT IS SHOWN YET. Enter shows more.',
    `All of it: stockade approvals show ${approval.id}`,
  );
  const question = own(
    `To allow ${gistOf(approval)}, type ${code} and Enter.`,
    'To deny it, type n, and a note for the program if you like. s leaves it.',
  );
  const pageRows = Math.max(MIN_PAGE_ROWS, keyboard.size.rows - more.length - question.length - 3);
  const rows = requestRows(approval, columns);
  let next = rows.next();
  keyboard.write(`\x1b[1;7m stockade: a ${approval.deployment ? 'deploy' : 'sandbox'} asks for approval \x1b[0m\n`);
  for (let line = ''; ; ) {
    const page: string[] = [];
    for (; line === '' && !next.done && page.length < pageRows; next = rows.next()) page.push(next.value);
    if (line !== '') page.push('That is not the code.');
    keyboard.write(`${[...page, ...(next.done ? [] : more)].map((row) => `${row}\n`).join('')}`);
    keyboard.write(`\x1b[1m${question.join('\n')}\x1b[0m\n> `);
    const typed = await keyboard.readLine(signal);
    if (typed === undefined) return undefined;
    if (typed === INTERRUPTED) return { verb: 'interrupt' };
    line = typed.trim();
    if (line.toLowerCase() === code) return { verb: 'approve' };
    if (/^s(kip)?$/i.test(line)) return { verb: 'skip' };
    const denial = /^no?(?:[ ,:]+(.*))?$/i.exec(line);
    if (denial) return { verb: 'deny', note: denial[1] };
  }
}
