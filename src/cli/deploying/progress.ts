import { constants } from 'node:os';
import type { Notice } from '../../api/admin/sandbox-notices.ts';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import type { ChangeOptions } from '../../client/deployments.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Role } from '../../core/roles.ts';
import { say } from '../../setup/progress.ts';
import { type HeldSandbox, noticeTeller } from '../run-notices.ts';
import { SharedTerminal } from '../shared-terminal.ts';

const CANCELLING = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const OF_A_SANDBOX = /^(network|approval|sandbox|model|tool|budget|broker)\./;

interface About {
  url: string;
  exitsWhenIdle: boolean;
  key: { role: Role };
}

export const aboutServer = (client: ApiClient): Promise<About> => client.call('GET', `${ADMIN}/server`);

/** Makes a change, and shows on stderr what happens meanwhile. Whoever may approve is asked at the terminal. */
export async function withProgress<T>(
  client: ApiClient,
  { key }: About,
  change: (options: ChangeOptions) => Promise<T>,
): Promise<T> {
  const terminal = new SharedTerminal();
  const sandbox: HeldSandbox = { id: '', mayApprove: key.role === 'admin' };
  const tell = noticeTeller(client, terminal, sandbox);
  // The server cancels a change whose client has gone.
  const cancel = (signal: NodeJS.Signals): void => {
    say('cancelled. Unless the change was already made, what served before serves on');
    process.exit(128 + constants.signals[signal]);
  };
  for (const signal of CANCELLING) process.on(signal, cancel);
  let said = Promise.resolve();
  try {
    return await change({
      onProgress(output) {
        // Waiting here would hold back the news that ends a prompt.
        if (output.type !== 'notice') return void terminal.show(process.stderr, output.bytes);
        const { type, message, details } = output.notice;
        if (typeof details?.sandbox === 'string') sandbox.id = details.sandbox;
        said = OF_A_SANDBOX.test(type) ? tell(output.notice as Notice) : terminal.say(message);
      },
    });
  } catch (error) {
    const { code, message } = StockadeError.from(error);
    // It has just been shown.
    throw new StockadeError(code, message.replace(/\nIts last output:\n.*/s, ''), { cause: error });
  } finally {
    for (const signal of CANCELLING) process.off(signal, cancel);
    await terminal.close();
    await said;
  }
}
