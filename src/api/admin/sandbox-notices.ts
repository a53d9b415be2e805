import type { AuditLog } from '../../audit/audit-log.ts';
import type { AuditEvent } from '../../audit/event.ts';
import { jsonFrame } from '../../core/frames.ts';
import { MiB } from '../../core/units.ts';
import { allowHint } from '../../sandboxes/allow-hint.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';

/** What whoever holds a sandbox is told of it. `missed` stands for those that it read too slowly to get. */
export interface Notice extends Pick<AuditEvent, 'message' | 'details'> {
  type: AuditEvent['type'] | 'missed';
  /** For a denial: entries of `allowOut`, any one of which would have prevented it. */
  allow?: string[];
}

const TOLD = /^(network\.(deny|violation|limit)|sandbox\.(freeze|thaw)|approval\..*|(model|tool|budget|broker)\.deny)$/;
const MAX_UNREAD_BYTES = MiB;

/** Passes a sandbox's events to its holder as they are committed, which is before the guest learns of them. */
export class SandboxNotices {
  readonly #holders = new Map<string | undefined, (event: AuditEvent) => void>();

  constructor(audit: AuditLog) {
    audit.subscribe((event) => this.#holders.get(event.sandbox)?.(event));
  }

  follow(sandbox: Sandbox, holder: { write(frame: Buffer): unknown; writableLength: number }): void {
    let missing = false;
    this.#holders.set(sandbox.record.id, ({ type, message, details }) => {
      if (!TOLD.test(type)) return;
      const isFull = holder.writableLength > MAX_UNREAD_BYTES;
      if (!isFull) {
        const allow = type === 'network.deny' ? allowHint(sandbox.record, details ?? {}) : undefined;
        holder.write(jsonFrame('message', { type, message, details, allow } satisfies Notice));
      } else if (!missing) holder.write(jsonFrame('message', { type: 'missed', message: '' } satisfies Notice));
      missing = isFull;
    });
    sandbox.onEnd(() => this.#holders.delete(sandbox.record.id));
  }
}
