import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Answer, Question } from '../gate/outside.ts';

export class Approvals {
  // biome-ignore lint/complexity/noUselessConstructor: not built yet
  constructor(_config: LiveConfig, _audit: AuditLog) {}

  /** Resolves once the answer is on disk. Silence denies. */
  async ask(_sandbox: { id: string; project: string }, _question: Question): Promise<Answer> {
    return { allowed: false, reason: 'Nobody can be asked' };
  }

  /** Nobody is waiting any more for this question, or without one for any of this sandbox's. */
  withdraw(_sandbox: string, _question?: string): void {}

  /** Denies all that is waiting. */
  close(): void {}
}
