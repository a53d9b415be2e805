import { EventEmitter, once } from 'node:events';
import type { AuditEvent, EventType } from '../audit/event.ts';
import type { StockadeError } from '../core/errors.ts';
import type { Session } from '../core/session-shapes.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import { type LogParts, SessionLog } from './session-log.ts';
import type { SessionRecord } from './session-record.ts';

/** A session as this server holds it. */
export class HostedSession {
  readonly record: SessionRecord;
  readonly log: SessionLog;
  sandbox: Sandbox | undefined;
  /** The agent's, once it has been started or found in `sandbox`. */
  pid: number | undefined;
  /** Why its last start failed, for whoever asked for that. */
  failure: StockadeError | undefined;
  readonly #changes = new EventEmitter().setMaxListeners(0);

  constructor(parts: LogParts, record: SessionRecord) {
    this.record = record;
    this.log = new SessionLog(parts, record.id, record.secrets.logKey, () => this.changed());
  }

  get state(): Session['state'] {
    const { phase, frozen } = this.record;
    if (phase === 'ended') return phase;
    if (frozen !== undefined) return 'frozen';
    if (this.isHeldStill) return 'paused';
    if (phase === 'created') return phase;
    return this.sandbox || this.record.ending ? 'running' : 'restarting';
  }

  /** Someone has frozen or paused its sandbox. A call wakes one that only dozes. */
  get isHeldStill(): boolean {
    const { frozen, paused } = this.sandbox?.record ?? {};
    return frozen !== undefined || (paused !== undefined && paused.cause !== 'idle');
  }

  /** Call when its record, its sandbox or its log has changed. */
  changed(): void {
    this.#changes.emit('change');
  }

  async until(holds: () => unknown, signal?: AbortSignal): Promise<void> {
    while (!holds()) await once(this.#changes, 'change', { signal }).catch(() => signal?.throwIfAborted());
  }

  event(type: EventType, actor: string | undefined, message: string, details?: object): AuditEvent {
    const { id: session, project, sandbox } = this.record;
    return { type, project, sandbox, actor, message, details: { session, ...details } };
  }
}
