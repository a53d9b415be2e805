import type { AuditLog } from '../../audit/audit-log.ts';
import { type AuditEvent, clip } from '../../audit/event.ts';
import { allowHint } from '../../sandboxes/allow-hint.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';

const MAX_TOLD = 10;
const MAX_MESSAGE_LENGTH = 1000;

type Listener = (event: AuditEvent) => void;

/** Hands each sandbox's events to its session, also those of a flood that the log only counts. */
export class SandboxEvents {
  readonly #listeners = new Map<string | undefined, Listener>();

  constructor(audit: AuditLog) {
    const tell: Listener = (event) => this.#listeners.get(event.sandbox)?.(event);
    audit.subscribe((event) => event.details?.repeats === undefined && tell(event));
    audit.subscribeToCounted(tell);
  }

  follow(sandbox: Sandbox, listener: Listener): void {
    this.#listeners.set(sandbox.record.id, listener);
    sandbox.onEnd(() => this.#listeners.delete(sandbox.record.id));
  }
}

/** What the gate has refused or is holding, which a program inside sees only as a failure or a wait. */
export class Denials {
  /** It only rises, so that a call can tell whether any came while it ran. */
  count = 0;
  readonly #untold = new Set<string>();
  readonly #held = new Map<unknown, string>();

  get waitingFor(): string | undefined {
    return this.#held.values().next().value;
  }

  see({ record }: Sandbox, { type, message, details = {} }: AuditEvent): void {
    if (type === 'approval.request') this.#held.set(details.id, clip(message, MAX_MESSAGE_LENGTH));
    else if (type.startsWith('approval.')) this.#held.delete(details.id);
    else if (/\.deny$|^network\.(violation|limit)$/.test(type)) {
      this.count++;
      if (this.#untold.size > MAX_TOLD) return;
      const [entry] = type === 'network.deny' ? allowHint(record, details) : [];
      const way = entry
        ? `\nOr the user can add "--allow ${entry}" (over HTTP, "allow=${entry}") to this MCP server.`
        : '';
      this.#untold.add(clip(message, MAX_MESSAGE_LENGTH) + way);
    }
  }

  /** Each denial is told once, and a held request for as long as it waits. */
  take(): string[] {
    const told = [...this.#untold].map((text, index) => (index < MAX_TOLD ? text : 'Further denials are not shown.'));
    this.#untold.clear();
    const held = this.waitingFor;
    return held ? [...told, `${held}. The user can answer it with "stockade approvals", or in the dashboard.`] : told;
  }
}
