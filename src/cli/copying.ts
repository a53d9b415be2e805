import { existsSync, lstatSync, mkdirSync, realpathSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { ADMIN, type ApiClient } from '../client/api-client.ts';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import { terminalText } from '../core/terminal-text.ts';
import { packTree } from '../core/tree-pack.ts';
import { unpackTree } from '../core/tree-unpack.ts';
import { say } from '../setup/progress.ts';

export type Copy = ({ sandbox: string } | { volume: string }) & { source: string; destination: string; user?: string };

const routeOf = (copy: Copy): string =>
  `${ADMIN}/${'volume' in copy ? `volumes/${copy.volume}` : `sandboxes/${copy.sandbox}`}/tree`;

/** The name that a copy gets inside a directory. As for `cp`, a source that ends in `.` stands for its content. */
function nameOf(source: string): string | undefined {
  const name = basename(source);
  return ['', '.', '..', '~'].includes(name) ? undefined : name;
}

export function requireSource(source: string): void {
  if (!lstatSync(source, { throwIfNoEntry: false }))
    throw new StockadeError('not_found', `Cannot copy ${source}: there is no such file or directory`);
}

function local(error: unknown): never {
  if (!errnoOf(error)) throw error;
  throw new StockadeError('invalid_argument', `Cannot copy: ${StockadeError.from(error).message}`, { cause: error });
}

export async function copyIn(client: ApiClient, copy: Copy): Promise<void> {
  const { source, destination, user } = copy;
  requireSource(source);
  // It may have come out of a sandbox, and lead to any file of the user's.
  if (lstatSync(source).isSymbolicLink()) say(`${terminalText(source)} is a link, and is copied as one`);
  function* body(): Generator<Buffer> {
    yield* packTree(source);
    yield jsonFrame('done', {});
  }
  const query = { path: destination, name: nameOf(source), user };
  const headers = { 'Content-Type': 'application/octet-stream' };
  await client.call('PUT', routeOf(copy), { query, headers, body: body() }).catch(local);
}

/** Where a path leads now, whether or not its end exists. */
export function realLocation(path: string): string {
  const absolute = resolve(path);
  return existsSync(absolute) ? realpathSync(absolute) : join(realLocation(dirname(absolute)), basename(absolute));
}

/** The user chooses where the tree goes and what it is called. The guest chooses only what is inside. */
export async function copyOut(client: ApiClient, copy: Copy): Promise<void> {
  const { source, destination, user } = copy;
  const frames = await client.frames('GET', routeOf(copy), { query: { path: source, user } });
  const unpack = async (): Promise<void> => {
    mkdirSync(destination.endsWith('/') ? destination : dirname(destination), { recursive: true });
    const existing = lstatSync(destination.replace(/(?<=.)\/+$/, ''), { throwIfNoEntry: false });
    // An earlier copy may have left it, and then it leads wherever that guest chose.
    if (existing?.isSymbolicLink()) {
      throw new StockadeError('invalid_argument', `${destination} is a link`, {
        hint: 'Remove it, or name the place that it leads to.',
      });
    }
    const root = existing?.isDirectory() ? join(realpathSync(destination), nameOf(source) ?? '') : resolve(destination);
    await unpackTree(frames, root, { umask: process.umask(), rootMayBeLink: false });
  };
  await unpack().catch(local);
}
