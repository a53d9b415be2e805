import type { TerminalSize } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import type { Visit } from '../sandboxes/guests.ts';
import { requireThawed } from '../sandboxes/sandbox.ts';
import type { HostedSession } from './hosted-session.ts';
import type { SupervisorParts } from './supervisor.ts';

export interface AgentInput {
  bytes?: Buffer;
  end?: boolean;
  size?: TerminalSize;
}

const notRunning = (): StockadeError => new StockadeError('conflict', 'The agent is not running');
const hasDied = ({ code }: StockadeError): boolean => code === 'not_found' || code === 'sandbox_gone';

/** A `conflict` says that there is no agent to take it now. There may be one after a restart. */
export async function sendInput(
  { guests, rows }: SupervisorParts,
  { record, sandbox, pid, state }: HostedSession,
  { bytes, end, size }: AgentInput,
  asker: Omit<Visit, 'sandbox'>,
): Promise<void> {
  if (record.tty && end) throw new StockadeError('invalid_argument', 'A terminal has no end', { hint: 'Send Ctrl-D.' });
  if (!record.tty && size) throw new StockadeError('invalid_argument', 'The session has no terminal');
  if (!record.tty && !record.stdin) throw new StockadeError('invalid_argument', "The session's stdin is closed");
  if (!sandbox || !pid || state === 'paused') throw notRunning();
  requireThawed(sandbox.record);
  const visit = { ...asker, sandbox };
  const process = { pid };
  try {
    if (size) {
      record.tty = size;
      await (await guests.call(visit, 'resize', { process, size })).result();
    }
    if (bytes) await (await guests.call(visit, 'input', { process, to: record.tty ? 'pty' : 'stdin' })).upload([bytes]);
  } catch (error) {
    throw hasDied(StockadeError.from(error)) ? notRunning() : error;
  }
  if (!end) return;
  // First, or the agent's next start would wait for input that has ended.
  record.stdin = false;
  await rows.update(record);
  await guests
    .call(visit, 'closeStdin', { process })
    .then((call) => call.result())
    .catch((error: StockadeError) => hasDied(error) || Promise.reject(error));
}
