import type { AuditEvent } from './event.ts';

const WINDOW_MS = 10_000;

/** Keeps a flood from filling the log: what it holds back is counted, and the count is written. */
export class Repeats {
  readonly #write: (event: AuditEvent) => void;
  readonly #seen = new Map<string, { last: AuditEvent; admitted: number; held: number }>();
  #windowStart = performance.now();

  constructor(write: (event: AuditEvent) => void) {
    this.#write = write;
  }

  /** Whether to write this one in full. Nothing that an outsider can vary freely may go into `kind`. */
  admit(event: AuditEvent, kind: string, allowance: number): boolean {
    const key = [event.type, event.project, event.sandbox, event.actor, kind].join(' ');
    const seen = this.#seen.get(key) ?? { last: event, admitted: 0, held: 0 };
    this.#seen.set(key, seen);
    seen.last = event;
    if (seen.admitted < allowance) return ++seen.admitted > 0;
    seen.held++;
    return false;
  }

  flushIfDue(): void {
    if (performance.now() - this.#windowStart >= WINDOW_MS) this.flush();
  }

  flush(): void {
    this.flushWhere(() => true);
    this.#windowStart = performance.now();
  }

  flushWhere(isMeant: (event: AuditEvent) => boolean): void {
    for (const [key, { last, held }] of this.#seen) {
      if (!isMeant(last)) continue;
      this.#seen.delete(key);
      if (held > 0)
        this.#write({
          ...last,
          message: `${held} more like: ${last.message}`,
          details: { ...last.details, repeats: held },
        });
    }
  }
}
