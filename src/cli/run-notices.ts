import type { Notice } from '../api/admin/sandbox-notices.ts';
import type { Approval } from '../approvals/approval.ts';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import type { Frame } from '../core/frames.ts';
import { ApprovalDesk, howToAnswer } from './approval-desk.ts';
import type { SharedTerminal } from './shared-terminal.ts';

export interface HeldSandbox {
  id: string;
  mayApprove: boolean;
  /** The template's. */
  workdir?: string;
  /** The template's ENTRYPOINT and CMD. */
  command?: string[];
}

const MAX_DENIALS_SHOWN = 100;

/** What there is to copy stands on lines of its own. */
function denialText(message: string, allow: string[]): string {
  const flags = allow.map((entry) => `\nOr run with:  --allow ${entry}`);
  return message.replace('. To permit it,', '.\nTo permit it,') + flags.join('');
}

/** Gives the function that tells the user of one notice. That resolves when all so far have been said. */
export function noticeTeller(
  client: ApiClient,
  terminal: SharedTerminal,
  sandbox: HeldSandbox,
): (notice: Notice) => Promise<void> {
  const desk = new ApprovalDesk(client, terminal, async (waiting) => {
    terminal.interrupt();
    await Promise.allSettled(waiting.map((id) => client.call('POST', `${ADMIN}/approvals/${id}/deny`)));
  });
  const shown = new Set<string>();
  const theRest = (): string => `To see them all: stockade logs ${sandbox.id}`;
  /** The gate's denial follows an approver's, and says the same. */
  let lastRefusal: string | undefined;
  let said = Promise.resolve();
  const say = (text: string): void => void (said = terminal.say(text));
  const sayOnce = (text: string): void => {
    if (shown.has(text) || shown.size > MAX_DENIALS_SHOWN) return;
    shown.add(text);
    say(shown.size > MAX_DENIALS_SHOWN ? `further denials are not shown. ${theRest()}` : text);
  };
  return ({ type, message, details, allow = [] }) => {
    const approval = details as unknown as Approval;
    if (type === 'approval.request') {
      if (sandbox.mayApprove) desk.add(approval);
      else say(howToAnswer(approval));
    } else if (type === 'approval.allow' || type === 'approval.deny') {
      desk.remove(approval.id);
      say(message);
      lastRefusal = type === 'approval.deny' ? `: ${details?.reason}` : undefined;
    } else if (lastRefusal && message.endsWith(lastRefusal)) lastRefusal = undefined;
    else if (type === 'sandbox.freeze')
      say(`${message}\nTo let it go on, with an admin key: stockade thaw ${sandbox.id}`);
    else if (type === 'sandbox.thaw') say(message);
    else if (type === 'missed') sayOnce(`some messages came too fast to be shown. ${theRest()}`);
    else sayOnce(denialText(message, allow));
    return said;
  };
}

/** Tells the user what the gate refuses and holds, until the sandbox ends. It never fails. */
export async function showNotices(
  client: ApiClient,
  terminal: SharedTerminal,
  sandbox: HeldSandbox,
  frames: AsyncIterable<Frame>,
): Promise<void> {
  const tell = noticeTeller(client, terminal, sandbox);
  let said = Promise.resolve();
  try {
    for await (const frame of frames) if (frame.kind === 'message') said = tell(frame.value as Notice);
  } catch {
    // The stream ends with the reason for the sandbox's end, which the command reports if it was cut short by it.
  }
  await terminal.close();
  await said;
}
