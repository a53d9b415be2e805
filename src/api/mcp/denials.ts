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
    const text = clip(message, MAX_MESSAGE_LENGTH);
    if (type === 'approval.request') {
      const held = `${text}. The user must answer while the program waits, with "stockade approvals" or in the dashboard.`;
      this.#held.set(details.id, held);
      this.#tell(held);
    } else if (type.startsWith('approval.')) {
      // One that nobody answered is still the reason for a timeout.
      if (type === 'approval.allow') this.#untold.delete(this.#held.get(details.id) ?? '');
      this.#held.delete(details.id);
    } else if (/\.deny$|^network\.(violation|limit)$/.test(type)) {
      this.count++;
      const [entry] = type === 'network.deny' && this.#hasRoom ? allowHint(record, details) : [];
      const way = `\nOr the user can add "--allow ${entry}" (over HTTP, "allow=${entry}") to this MCP server.`;
      this.#tell(entry ? text + way : text);
    }
  }

  /** Each is told once. */
  take(): string[] {
    const told = [...this.#untold].map((text, index) => (index < MAX_TOLD ? text : 'Further denials are not shown.'));
    this.#untold.clear();
    return told;
  }

  get #hasRoom(): boolean {
    return this.#untold.size <= MAX_TOLD;
  }

  #tell(text: string): void {
    if (this.#hasRoom) this.#untold.add(text);
  }
}
