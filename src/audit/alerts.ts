import type { Logger } from '../core/logger.ts';
import { formatDuration } from '../core/units.ts';
import type { AuditLog } from './audit-log.ts';
import { type AuditEvent, clip } from './event.ts';

type Kind = 'denials' | 'limit' | 'violation';

/** A kind that is unset raises no alert. */
export interface AlertRules {
  denials?: { count: number; withinMs: number; freeze: boolean };
  limit?: { freeze: boolean };
  violation?: { freeze: boolean };
  /** How long a sandbox raises no second alert of a kind. */
  quietMs: number;
}

interface AlertParts {
  audit: AuditLog;
  log: Logger;
  rules(): AlertRules;
  freeze(sandbox: string, why: string): Promise<void>;
}

interface Watched {
  /** The times of its latest denials, oldest first. There are never more than it takes to raise an alert. */
  denials: number[];
  raisedAt: Partial<Record<Kind, number>>;
}

/** Twice as many as can run. The rest is for those that an event reached after their end. */
const MAX_WATCHED = 16_384;

function kindOf({ type, details }: AuditEvent): Kind | undefined {
  if (details?.review) return undefined;
  if (type === 'network.deny') return 'denials';
  if (type === 'sandbox.limit' || type === 'network.limit') return 'limit';
  if (type === 'network.violation') return 'violation';
  if (type !== 'sandbox.end') return undefined;
  if (details?.reason === 'violation') return 'violation';
  return String(details?.reason).startsWith('host-') ? 'limit' : undefined;
}

/** Watches the log for signs that a sandbox has gone wrong. */
export class Alerts {
  readonly #parts: AlertParts;
  readonly #watched = new Map<string, Watched>();

  constructor(parts: AlertParts) {
    this.#parts = parts;
    // What a count stands for was seen as it happened.
    parts.audit.subscribe((event) => event.details?.repeats === undefined && this.#see(event));
    parts.audit.subscribeToCounted((event) => this.#see(event));
  }

  #see(event: AuditEvent): void {
    const { sandbox, type } = event;
    if (!sandbox) return;
    const kind = kindOf(event);
    if (kind) this.#weigh(kind, sandbox, event);
    // One that was thawed must be frozen again if it goes on, however soon.
    if (type === 'sandbox.end' || type === 'sandbox.thaw') this.#watched.delete(sandbox);
  }

  #weigh(kind: Kind, sandbox: string, event: AuditEvent): void {
    const rules = this.#parts.rules();
    const rule = rules[kind];
    if (!rule) return;
    const { denials, raisedAt } = this.#watch(sandbox);
    const now = performance.now();
    const hasEnded = event.type === 'sandbox.end';
    if (!hasEnded && now - (raisedAt[kind] ?? -Infinity) < rules.quietMs) return;
    let why = kind === 'limit' ? 'it reached a limit' : 'it broke a protocol';
    if ('count' in rule) {
      const { count, withinMs } = rule as NonNullable<AlertRules['denials']>;
      denials.push(now);
      while (now - (denials[0] as number) > withinMs) denials.shift();
      if (denials.length < count) return;
      why = `it was denied ${count === 1 ? 'once' : `${count} times within ${formatDuration(withinMs)}`}`;
      denials.length = 0;
    }
    raisedAt[kind] = now;
    const freeze = rule.freeze && !hasEnded;
    const cause = { type: event.type, message: clip(event.message, 500) };
    const message = `${freeze ? 'Freezing the sandbox' : 'Alert'}: ${why}. ${cause.message}`;
    this.#parts.audit.note({
      type: 'alert',
      project: event.project,
      sandbox,
      message,
      details: { kind, freeze, cause },
    });
    if (freeze) this.#parts.freeze(sandbox, why).catch((error) => this.#parts.log(`${sandbox} was not frozen`, error));
  }

  #watch(sandbox: string): Watched {
    const watched = this.#watched.get(sandbox) ?? { denials: [], raisedAt: {} };
    this.#watched.set(sandbox, watched);
    if (this.#watched.size > MAX_WATCHED) this.#watched.delete(this.#watched.keys().next().value as string);
    return watched;
  }
}
