import type { Approval, WholeApproval } from '../approvals/approval.ts';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Choice } from './approval-prompt.ts';
import type { SharedTerminal } from './shared-terminal.ts';

export function howToAnswer({ id, summary }: Approval): string {
  return [
    `${summary} waits for approval as ${id}. With an approver's or admin's key:`,
    `stockade approvals show ${id}`,
    `stockade approvals approve ${id}   (or deny)`,
  ].join('\n');
}

/** Puts held requests to the person at the terminal, one after another. */
export class ApprovalDesk {
  readonly #client: ApiClient;
  readonly #terminal: SharedTerminal;
  readonly #onInterrupt: (waiting: string[]) => Promise<void> | void;
  readonly #queue = new Semaphore(1);
  readonly #waiting = new Map<string, AbortController>();

  /** `onInterrupt` gets the ids that were still to be answered when Ctrl-C was pressed. They are not shown again. */
  constructor(client: ApiClient, terminal: SharedTerminal, onInterrupt: (waiting: string[]) => Promise<void> | void) {
    this.#client = client;
    this.#terminal = terminal;
    this.#onInterrupt = onInterrupt;
    terminal.closing.addEventListener('abort', () => this.#clear());
  }

  add(approval: Approval): void {
    if (this.#terminal.closing.aborted) return;
    const settled = new AbortController();
    this.#waiting.set(approval.id, settled);
    this.#queue
      .run(() => this.#put(approval, settled.signal))
      .catch((error: unknown) => {
        const { code, message } = StockadeError.from(error);
        // It was settled meanwhile, and the news of that follows.
        if (code !== 'not_found') void this.#terminal.say(`${approval.id} was not answered: ${message}`);
      })
      .finally(() => this.#waiting.delete(approval.id));
  }

  /** It has been settled, here or elsewhere. */
  remove(id: string): void {
    this.#waiting.get(id)?.abort();
  }

  #clear(): void {
    for (const settled of this.#waiting.values()) settled.abort();
  }

  async #put(approval: Approval, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return;
    const path = `${ADMIN}/approvals/${approval.id}`;
    const whole = await this.#client.call<WholeApproval>('GET', path);
    const choice = await this.#prompt(whole, signal);
    if (choice?.verb === 'skip') void this.#terminal.say(howToAnswer(approval));
    else if (choice?.verb === 'interrupt') {
      const waiting = [...this.#waiting.keys()];
      this.#clear();
      await this.#onInterrupt(waiting);
    } else if (choice) {
      const { verb, ...json } = choice;
      await this.#client.call('POST', `${path}/${verb}`, { json: { ...json, digest: whole.digest } });
    }
  }

  async #prompt(approval: WholeApproval, signal: AbortSignal): Promise<Choice | undefined> {
    // Most commands never ask, and start faster without these.
    const [{ Keyboard }, { promptFor }] = await Promise.all([import('./keyboard.ts'), import('./approval-prompt.ts')]);
    return this.#terminal.borrow(async (modes) => {
      if (signal.aborted) return undefined;
      const keyboard = Keyboard.open();
      if (!keyboard) return { verb: 'skip' };
      try {
        keyboard.write(modes.reset());
        const choice = await promptFor(approval, keyboard, signal);
        // Half of a code or a note must reach neither the guest nor the next prompt.
        if (!choice) await keyboard.discardInput();
        return choice;
      } finally {
        keyboard.write(modes.restore());
        keyboard.close();
      }
    });
  }
}
