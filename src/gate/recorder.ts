import { formatEndpoint, type Host } from '../core/hostname.ts';
import { TokenBucket } from '../core/token-bucket.ts';
import type { Attempt, GateEvent, Outside } from './outside.ts';

/** Entries that differ, for one sandbox. Past these, its events are counted by their rule. */
const DISTINCT = { allowed: { perSecond: 200, burst: 20_000 }, refused: { perSecond: 10, burst: 1000 } };
const SAME_IN_FULL = 50;
const TALLY_MS = 1000;
const MAX_PATH_LENGTH = 1000;

export interface Outcome {
  bytesSent: number;
  bytesReceived: number;
  status?: number;
  error?: string;
}

export function describe({ host, port, method, path, tls }: Omit<Attempt, 'decision'>): string {
  if (port === undefined) return `a lookup of ${host}`;
  const endpoint = { host: host as Host, port };
  if (!method) return `a connection to ${formatEndpoint(endpoint)}`;
  return `${method} ${tls ? 'https' : 'http'}://${formatEndpoint(endpoint, tls ? 443 : 80)}${path}`;
}

/** The query may hold what is not ours to keep. */
export function pathOf(target: string): string {
  const path = target.split('?', 1)[0] as string;
  return path.length > MAX_PATH_LENGTH ? `${path.slice(0, MAX_PATH_LENGTH)}…` : path;
}

/** One sandbox's part of the audit log. Nothing is dropped: what comes in floods is counted, and its bytes summed. */
export class Recorder {
  readonly #outside: Outside;
  readonly #distinct = { allowed: new TokenBucket(DISTINCT.allowed), refused: new TokenBucket(DISTINCT.refused) };
  readonly #distinctEnds = new TokenBucket(DISTINCT.allowed);
  /** By their message, the ends that have come since one like them was written. */
  readonly #tally = new Map<string, Record<string, unknown> & Outcome & { count: number }>();

  constructor(outside: Outside) {
    this.#outside = outside;
  }

  /** Await it before acting: what cannot be recorded is thereby denied. */
  allowed(attempt: Attempt): Promise<void> {
    const message = `Allowed ${describe(attempt)} by ${attempt.decision.rule}`;
    return this.#write({ type: 'network.allow', message, details: attempt }, 'allowed', attempt.decision.rule);
  }

  /** It never fails, since a refusal stands whether or not it can be recorded. */
  async refused(type: GateEvent['type'], message: string, details: Partial<Attempt>): Promise<void> {
    await this.#write({ type, message, details }, 'refused', details.decision?.rule ?? '').catch(() => {});
  }

  ended({ decision: { policy, rule }, ...whole }: Attempt, outcome: Outcome): void {
    const what = this.#distinctEnds.take() ? whole : undefined;
    const how = outcome.error ? `failed (${outcome.error})` : `ended${outcome.status ? ` with ${outcome.status}` : ''}`;
    const subject = what ? `${describe(what)} ${how}` : `more that ${rule} allowed`;
    const details = { policy, rule, ...what, ...outcome, ...(!what && { status: undefined, error: undefined }) };
    const held = this.#tally.get(subject);
    if (held) {
      held.count++;
      held.bytesSent += outcome.bytesSent;
      held.bytesReceived += outcome.bytesReceived;
      return;
    }
    if (this.#tally.size === 0) setTimeout(() => this.flush(), TALLY_MS).unref();
    this.#tally.set(subject, { ...details, count: 0, bytesSent: 0, bytesReceived: 0 });
    this.#writeEnd(subject, { ...details, count: 1 });
  }

  flush(): void {
    for (const [subject, sum] of this.#tally) if (sum.count > 0) this.#writeEnd(subject, sum);
    this.#tally.clear();
  }

  #writeEnd(subject: string, details: Record<string, unknown> & Outcome & { count: number }): void {
    const times = details.count > 1 ? `, ${details.count} times` : '';
    const text = `${subject}${times}: ${details.bytesSent} bytes sent, ${details.bytesReceived} received`;
    const message = text.charAt(0).toUpperCase() + text.slice(1);
    this.#outside.record({ type: 'network.end', message, details }).catch(() => {});
  }

  #write(event: GateEvent, budget: keyof typeof DISTINCT, rule: string): Promise<void> {
    const kind = this.#distinct[budget].take() ? event.message : rule;
    return this.#outside.record({ ...event, repeat: { kind, allowance: SAME_IN_FULL } });
  }
}
