import { join } from 'node:path';
import type { FileEvent, WatchRequest } from '../channel/protocol.ts';
import { StockadeError, tolerating } from '../core/errors.ts';
import { type Accounts, resolvePath } from './accounts.ts';
import type { Exchange } from './exchange.ts';
import { describe, requireDirectory, VANISHED } from './file-entries.ts';
import { DirectoryWatch } from './inotify.ffi.ts';

const MAX_WATCHERS = 64;
const MAX_HELD_EVENTS = 20_000;

interface Watcher {
  watch: DirectoryWatch;
  held: FileEvent[];
  failure?: unknown;
}

/** Watches that stream their events, and watchers that hold them until they are asked. */
export class Watches {
  readonly #accounts: Accounts;
  readonly #watchers = new Map<string, Watcher>();
  #made = 0;

  constructor(accounts: Accounts) {
    this.#accounts = accounts;
  }

  async stream(request: WatchRequest, exchange: Exchange): Promise<void> {
    const { watch, events } = this.#open(request);
    try {
      void exchange.left().then(() => watch.close());
      await exchange.message({});
      for await (const event of events) await exchange.message({ event });
    } finally {
      watch.close();
    }
  }

  create(request: WatchRequest): { watcherId: string } {
    if (this.#watchers.size === MAX_WATCHERS) {
      throw new StockadeError('exhausted', `The sandbox has ${MAX_WATCHERS} watchers`, { hint: 'Stop one first.' });
    }
    const { watch, events } = this.#open(request);
    const watcher: Watcher = { watch, held: [] };
    const collect = async (): Promise<void> => {
      for await (const event of events) {
        if (watcher.held.push(event) < MAX_HELD_EVENTS) continue;
        throw new StockadeError('exhausted', `The watcher stopped at ${MAX_HELD_EVENTS} unread events`, {
          hint: 'Make a new one, and ask for its events more often.',
        });
      }
    };
    collect().catch((error: unknown) => {
      watcher.failure = error;
      watch.close();
    });
    const watcherId = `w${++this.#made}`;
    this.#watchers.set(watcherId, watcher);
    return { watcherId };
  }

  async events(watcherId: string, exchange: Exchange): Promise<void> {
    const { held, failure } = this.#find(watcherId);
    if (failure && held.length === 0) throw failure;
    for (const event of held.splice(0)) await exchange.message(event);
  }

  remove(watcherId: string): void {
    this.#find(watcherId).watch.close();
    this.#watchers.delete(watcherId);
  }

  #find(watcherId: string): Watcher {
    const watcher = this.#watchers.get(watcherId);
    if (!watcher) throw new StockadeError('not_found', `watcher with id ${watcherId} not found`);
    return watcher;
  }

  #open({ user, path, recursive, includeEntry }: WatchRequest): {
    watch: DirectoryWatch;
    events: AsyncIterable<FileEvent>;
  } {
    const accounts = this.#accounts;
    const root = resolvePath(accounts.find(user), path);
    requireDirectory(root);
    const watch = new DirectoryWatch(root, recursive);
    async function* events(): AsyncGenerator<FileEvent> {
      while (!watch.closed) {
        await watch.changed();
        for (const event of watch.take()) {
          const exists = event.type !== 'remove' && event.type !== 'rename';
          if (includeEntry && exists)
            event.entry = tolerating(VANISHED, () => describe(accounts, join(root, event.name)));
          yield event;
        }
      }
    }
    return { watch, events: events() };
  }
}
