import { setTimeout as sleep } from 'node:timers/promises';
import type { Head, Verification } from '../audit/chain.ts';
import type { EventType } from '../audit/event.ts';
import { ADMIN, type ApiClient, type Call } from './api-client.ts';

export interface AuditEntry {
  /** Its place in the chain. */
  id: number;
  at: string;
  type: EventType;
  project: string | null;
  sandbox: string | null;
  actor: string | null;
  message: string;
  details: Record<string, unknown>;
  hash: string;
  erasedBy?: number;
}

/** `type` is a whole type, or what comes before its dot. `since` and `until` are ISO times. */
export type AuditFilter = Partial<
  Record<'project' | 'sandbox' | 'type' | 'actor' | 'text' | 'since' | 'until', string>
>;

const PAGE = 1000;
const POLL_MS = 250;

export class Audit {
  readonly #api: ApiClient;

  constructor(api: ApiClient) {
    this.#api = api;
  }

  /** The last `count` that match, oldest first. */
  async latest(filter: AuditFilter = {}, count = 100): Promise<AuditEntry[]> {
    const entries: AuditEntry[] = [];
    while (entries.length < count) {
      const limit = Math.min(PAGE, count - entries.length);
      const page = await this.#read({ ...filter, order: 'desc', after: entries.at(-1)?.id, limit });
      if (page.length === 0) break;
      entries.push(...page);
    }
    return entries.reverse();
  }

  /** All that match after the entry `after`, oldest first. With `follow` it waits for more, until `signal`. */
  async *entries(
    filter: AuditFilter = {},
    { after = 0, follow = false, signal }: { after?: number; follow?: boolean; signal?: AbortSignal } = {},
  ): AsyncGenerator<AuditEntry> {
    for (let reached = after; ; ) {
      const newest = await this.newestId(signal);
      const page = newest > reached ? await this.#read({ ...filter, after: reached, limit: PAGE }, signal) : [];
      yield* page;
      // What did not match is not searched again.
      reached = page.at(-1)?.id ?? Math.max(reached, newest);
      if (page.length > 0) continue;
      if (!follow) return;
      await sleep(POLL_MS, undefined, { signal });
    }
  }

  async newestId(signal?: AbortSignal): Promise<number> {
    return (await this.#read({ order: 'desc', limit: 1 }, signal))[0]?.id ?? 0;
  }

  /** Checks the whole chain, and that it passes through heads that were noted before. It needs an operator's key. */
  verify(heads: Head[] = []): Promise<Verification> {
    return this.#api.call('POST', `${ADMIN}/audit/verify`, { json: { heads } });
  }

  /** Signed JSON Lines. */
  export(filter: AuditFilter = {}): Promise<AsyncIterable<Uint8Array>> {
    return this.#api.open('GET', `${ADMIN}/audit/export`, { query: filter });
  }

  #read(query: Call['query'], signal?: AbortSignal): Promise<AuditEntry[]> {
    return this.#api.call('GET', `${ADMIN}/audit`, { query, signal });
  }
}
