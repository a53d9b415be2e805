import type { AuditEvent, EventType } from '../audit/event.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { StockadeError } from '../core/errors.ts';
import type { Session } from '../core/session-shapes.ts';
import { Watched } from '../core/watched.ts';
import { type LogParts, OutputLog } from '../sandboxes/output-log.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { SessionRecord } from './session-record.ts';

/** A session as this server holds it. It changes when its record, its sandbox or its log does. */
export class HostedSession extends Watched {
  readonly record: SessionRecord;
  readonly log: OutputLog;
  sandbox: Sandbox | undefined;
  /** The agent's, once it has been started or found in `sandbox`. */
  pid: number | undefined;
  /** Why its last start failed, for whoever asked for that. */
  failure: StockadeError | undefined;

  constructor(parts: LogParts & { config: LiveConfig }, record: SessionRecord) {
    super();
    const maxBytes = (): number => parts.config.current.sessions.logBytes;
    this.record = record;
    this.log = new OutputLog(parts, { id: record.id, key: record.secrets.logKey, maxBytes }, this);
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

  event(type: EventType, actor: string | undefined, message: string, details?: object): AuditEvent {
    const { id: session, project, sandbox } = this.record;
    return { type, project, sandbox, actor, message, details: { session, ...details } };
  }
}
