import type { AuditLog } from '../audit/audit-log.ts';
import type { AuditEvent } from '../audit/event.ts';
import { allowHint } from '../sandboxes/allow-hint.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { BuildLog } from './build-log.ts';
import type { Dialect } from './job.ts';

const TOLD = /^(network\.(deny|violation|limit)|sandbox\.freeze|approval\..*)$/;
const MAX_PER_BUILD = 100;
const HOW_TO_ALLOW = { docker: 'Or build with:  --allow', e2b: 'Or send the header:  Stockade-Allow:' };

/** Puts what the gate refuses or holds in the log of the build that it happened to. */
export class GateNotes {
  readonly #followers = new Map<string | undefined, (event: AuditEvent) => void>();
  readonly #told = new WeakMap<BuildLog, Set<string>>();

  constructor(audit: AuditLog) {
    audit.subscribe((event) => this.#followers.get(event.sandbox)?.(event));
  }

  follow(sandbox: Sandbox, log: BuildLog, dialect: Dialect): void {
    const { record } = sandbox;
    const told = this.#told.get(log) ?? new Set();
    this.#told.set(log, told);
    this.#followers.set(record.id, ({ type, message, details = {} }) => {
      if (!TOLD.test(type) || told.has(message) || told.size > MAX_PER_BUILD) return;
      if (told.add(message).size > MAX_PER_BUILD)
        return log.note('warn', `Further denials are not shown. To see them: stockade logs ${record.id}`);
      const entries = type === 'network.deny' ? allowHint(record, details) : [];
      const hints = entries.map((entry) => `${HOW_TO_ALLOW[dialect]} ${entry}`);
      if (type === 'approval.request') hints.push('To answer it, see: stockade approvals ls');
      log.note('warn', [message.replace('. To permit it,', '.\nTo permit it,'), ...hints].join('\n'));
    });
    sandbox.onEnd(() => this.#followers.delete(record.id));
  }
}
