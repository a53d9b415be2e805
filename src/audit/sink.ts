import { sha256 } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { type Poster, requireSuccess } from '../core/post.ts';
import type { Sensitive } from '../core/sensitive.ts';
import type { Store } from '../store/store.ts';
import type { AuditLog } from './audit-log.ts';
import type { Head } from './chain.ts';
import { signedLines } from './export.ts';
import { pause } from './pause.ts';

export interface SinkSettings {
  url: Sensitive;
  token?: Sensitive;
}

const POLL_MS = 1000;
const MAX_BACK_OFF_MS = 60_000;
const TIMEOUT_MS = 30_000;

/** A login or a query may change, and it is still the same sink. */
function idOf({ url }: SinkSettings): string {
  const { origin, pathname } = new URL(url.sensitive);
  return sha256(origin + pathname);
}

/** The last entry that a sink has acknowledged. */
export function cursorOf({ db }: Store, sink: SinkSettings): Promise<Head | undefined> {
  return db.selectFrom('audit_cursors').select(['seq', 'hash']).where('sink', '=', idOf(sink)).executeTakeFirst();
}

interface SinkParts {
  store: Store;
  audit: AuditLog;
  post: Poster;
  log: Logger;
}

/** Sends the whole log in order, a batch at a time. The log is its queue, so a sink that is down costs no memory. */
export class Sink {
  readonly settings: SinkSettings;
  readonly #parts: SinkParts;
  readonly #closing = new AbortController();
  readonly #abandoned = new AbortController();
  readonly #running: Promise<void>;

  constructor(parts: SinkParts, settings: SinkSettings) {
    this.#parts = parts;
    this.settings = settings;
    this.#running = this.#run();
  }

  /** What cannot be sent in `graceMs` is left for the next start. */
  async close(graceMs: number): Promise<void> {
    this.#closing.abort();
    if (graceMs === 0) this.#abandoned.abort();
    const timer = setTimeout(() => this.#abandoned.abort(), graceMs);
    await this.#running;
    clearTimeout(timer);
  }

  async #run(): Promise<void> {
    const { log } = this.#parts;
    for (let failures = 0, isLast = false; !isLast; ) {
      await pause(Math.min(POLL_MS * 2 ** Math.max(0, failures - 1), MAX_BACK_OFF_MS), this.#closing.signal);
      isLast = this.#closing.signal.aborted;
      try {
        const head = await this.#parts.audit.durableHead();
        while (await this.#sendBatch(head));
        if (failures > 0) log('the audit sink has caught up');
        failures = 0;
      } catch (error) {
        if (failures++ % 60 === 0 && !this.#abandoned.signal.aborted)
          log('the audit sink did not take a batch, which is kept and sent again', error);
      }
    }
  }

  /** Says whether there was anything to send. */
  async #sendBatch(head: Head): Promise<boolean> {
    const { store, audit, post } = this.#parts;
    const { url, token } = this.settings;
    const stored = await cursorOf(store, this.settings);
    if (stored?.seq === head.seq) return false;
    // A cursor past the head means tampering. Waiting for the log to reach it would silence the sink.
    const cursor = stored && stored.seq < head.seq ? stored : undefined;
    const { body, to } = await audit.checkpoints.reading(async (anchor) => {
      const from = cursor && cursor.seq >= anchor.seq ? cursor : anchor;
      const mark = await audit.checkpoints.markAfter(from.seq);
      const to = mark && mark.seq < head.seq ? mark : head;
      let body = '';
      for await (const text of signedLines(store, audit, from, to, { continues: cursor && true })) body += text;
      return { body, to };
    });
    const headers = {
      'Content-Type': 'application/x-ndjson',
      ...(token && { Authorization: `Bearer ${token.sensitive}` }),
    };
    const { signal } = this.#abandoned;
    await post({ url: url.sensitive, headers, body, timeoutMs: TIMEOUT_MS, signal }, requireSuccess);
    const reached = { seq: to.seq, hash: to.hash };
    await store.db
      .insertInto('audit_cursors')
      .values({ sink: idOf(this.settings), ...reached })
      .onConflict((conflict) => conflict.column('sink').doUpdateSet(reached))
      .execute();
    return true;
  }
}
