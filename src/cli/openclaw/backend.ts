import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { untilBuilt } from '../first-use.ts';
import { print } from '../output.ts';

const RUNTIME = 'openclaw.runtime';
const TERMS = 'openclaw.terms';

interface Row {
  id: string;
  metadata: Record<string, string>;
}

async function create(client: ApiClient, runtime: string, [terms, policy, template, seconds]: string[]) {
  await untilBuilt(client, template);
  const metadata = { [RUNTIME]: runtime, [TERMS]: terms, 'stockade.policy': policy };
  const json = {
    templateID: template,
    metadata,
    timeout: Number(seconds),
    autoPause: true,
    autoResume: { enabled: true },
  };
  return (await client.call<{ sandboxID: string }>('POST', '/sandboxes', { json })).sandboxID;
}

async function reuse(client: ApiClient, { id, metadata }: Row, [terms, , , seconds]: string[]): Promise<string> {
  if (metadata[TERMS] !== terms) {
    throw new StockadeError(
      'invalid_argument',
      `The sandbox ${id} has ${metadata[TERMS]}, and the plugin is set to ${terms}`,
      {
        hint: 'To replace it, and lose its files: openclaw sandbox recreate --all',
      },
    );
  }
  // Near the policy's lifetime no more time is given. It is then paused, and the next command wakes it.
  await client
    .call('POST', `/sandboxes/${id}/connect`, { json: { timeout: Number(seconds) } })
    .catch((error: StockadeError) => error.code === 'invalid_argument' || Promise.reject(error));
  return id;
}

/** Does what OpenClaw's plugin asks about the sandbox of one of its runtimes, and prints the answer. */
export async function serveBackend([verb, runtime = '', ...rest]: string[], options: ServerOptions): Promise<void> {
  const client = await connect(options);
  const all = await client.call<Row[]>('GET', `${ADMIN}/sandboxes`);
  const own = all.filter(({ metadata }) => metadata[RUNTIME] === runtime);
  const [found] = own;
  if (verb === 'open') print(await (found ? reuse(client, found, rest) : create(client, runtime, rest)));
  else if (verb === 'terms') print(found?.metadata[TERMS] ?? '');
  else if (verb === 'remove') for (const { id } of own) await client.call('DELETE', `/sandboxes/${id}`);
  else
    throw new StockadeError('unsupported', 'The plugin is of another version', {
      hint: 'Run: stockade openclaw plugin',
    });
}
