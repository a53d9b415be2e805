import type { AuditLog } from '../audit/audit-log.ts';
import type { AuditEvent } from '../audit/event.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { formatDuration } from '../core/units.ts';
import type { Answer } from '../gate/outside.ts';
import { type Approval, type Asked, newApproval, type WholeApproval } from './approval.ts';
import { type Claim, Room } from './room.ts';

/** A key that may answer. */
export interface Approver {
  id: string;
  /** Unset for one that answers for all projects. */
  project: string | undefined;
}

export type Outcome = 'approved' | 'denied' | 'expired' | 'withdrawn' | 'refused';

export type ApprovalEvent =
  { type: 'asked'; approval: Approval } | { type: 'settled'; approval: Approval; outcome: Outcome; reason: string };

interface Held extends Claim {
  approval: Approval;
  question: Asked;
  /** Nobody sees it, or can answer it, until it is on disk. */
  recorded: boolean;
  /** The log's subscribers learn its id at the commit, and may ask for it before the sync has ended. */
  recording?: Promise<void>;
  timer: NodeJS.Timeout;
  resolve(answer: Answer): void;
}

const STOPPING = 'The server stopped before anybody answered';

const covers = ({ project }: Approver, approval: Approval): boolean =>
  (project ?? approval.project) === approval.project;

function eventOf(type: AuditEvent['type'], approval: Approval, message: string, more?: object): AuditEvent {
  const { project, sandbox, ...details } = approval;
  return { type, project, sandbox, message, details: { ...details, ...more }, pair: approval.id };
}

function outcomeEvent(approval: Approval, outcome: Outcome, reason: string): AuditEvent {
  const [type, verb] =
    outcome === 'approved' ? (['approval.allow', 'Allowed'] as const) : (['approval.deny', 'Denied'] as const);
  return eventOf(type, approval, `${verb} ${approval.summary} (${approval.id}). ${reason}`, { outcome, reason });
}

/** The requests that wait for a person. They are only in memory, so a restart denies them all. */
export class Approvals {
  readonly #config: LiveConfig;
  readonly #audit: AuditLog;
  readonly #held = new Map<string, Held>();
  readonly #room = new Room();
  readonly #watchers = new Set<(event: ApprovalEvent) => void>();
  #closed = false;

  constructor(config: LiveConfig, audit: AuditLog) {
    this.#config = config;
    this.#audit = audit;
  }

  /** Resolves once the answer is on disk. Silence denies. */
  async ask(sandbox: { id: string; project: string }, question: Asked): Promise<Answer> {
    if (this.#closed) return { allowed: false, reason: STOPPING };
    const { timeoutMs } = this.#config.current.approvals;
    const approval = newApproval(sandbox, question, timeoutMs);
    const { url, headers } = question.request ?? {};
    const bytes = approval.bodyBytes + JSON.stringify([url, headers]).length;
    const claim = { project: sandbox.project, sandbox: sandbox.id, bytes };
    const refusal = this.#room.refusal(claim, [...this.#held.values()]);
    if (refusal) {
      this.#audit.noteRepeatable(outcomeEvent(approval, 'refused', refusal), '', 5);
      return { allowed: false, reason: refusal };
    }
    return new Promise((resolve) => {
      const silence = `Nobody answered within ${formatDuration(timeoutMs)}`;
      const timer = setTimeout(() => this.#drop(held, 'expired', silence), timeoutMs);
      const held: Held = { ...claim, approval, question, recorded: false, timer, resolve };
      this.#held.set(approval.id, held);
      held.recording = this.#announce(held);
    });
  }

  /** Nobody is waiting any more for this question, or without one for any of this sandbox's. */
  withdraw(sandbox: string, question?: string): void {
    if (question === undefined) this.#room.forget(sandbox);
    for (const held of this.#held.values()) {
      if (held.sandbox === sandbox && (question === undefined || question === held.question.question))
        this.#drop(held, 'withdrawn', 'The program hung up, its sandbox ended or the policy changed');
    }
  }

  /** Denies all that is waiting. */
  close(): void {
    this.#closed = true;
    for (const held of this.#held.values()) this.#drop(held, 'withdrawn', STOPPING);
  }

  isWaiting(id: string): boolean {
    return this.#held.has(id);
  }

  /** Oldest first. */
  list(approver: Approver): Approval[] {
    return [...this.#held.values()].filter((held) => this.#isOpenTo(approver, held)).map(({ approval }) => approval);
  }

  async get(approver: Approver, id: string): Promise<WholeApproval> {
    await this.#held.get(id)?.recording;
    const { approval, question } = this.#find(approver, id);
    return {
      ...approval,
      request: question.request ?? null,
      arguments: (question.call ?? question.deploy)?.arguments ?? null,
    };
  }

  /** Tells of each change from now on. Gives the function that stops that. */
  watch(approver: Approver, watcher: (event: ApprovalEvent) => void): () => void {
    const scoped = (event: ApprovalEvent): void => void (covers(approver, event.approval) && watcher(event));
    this.#watchers.add(scoped);
    return () => void this.#watchers.delete(scoped);
  }

  /** With `digest`, only if that is the request's. `note` is for the guest. */
  async answer(
    approver: Approver,
    id: string,
    { allowed, digest, note }: { allowed: boolean; digest?: string; note?: string },
  ): Promise<Approval> {
    await this.#held.get(id)?.recording;
    const held = this.#find(approver, id);
    if (digest !== undefined && digest !== held.approval.digest) {
      throw new StockadeError('invalid_argument', `That is not the digest of ${id}, which is still waiting`, {
        hint: `See "stockade approvals show ${id}".`,
      });
    }
    const outcome = allowed ? 'approved' : 'denied';
    const reason = `The key ${approver.id} ${outcome} it${note ? `: ${note}` : ''}`;
    // In the turn in which it was found, so that a second answer finds nothing.
    this.#take(held);
    try {
      await this.#audit.recordDurably({ ...outcomeEvent(held.approval, outcome, reason), actor: approver.id });
    } catch (error) {
      this.#settle(held, 'refused', StockadeError.from(error).message);
      throw error;
    }
    this.#settle(held, outcome, reason);
    return held.approval;
  }

  async #announce(held: Held): Promise<void> {
    const { approval } = held;
    const message = `Holding ${approval.summary} for approval as ${approval.id}`;
    try {
      await this.#audit.recordDurably(eventOf('approval.request', approval, message));
    } catch (error) {
      return this.#drop(held, 'refused', StockadeError.from(error).message);
    }
    if (!this.#held.has(approval.id)) return;
    held.recorded = true;
    for (const watcher of this.#watchers) watcher({ type: 'asked', approval });
  }

  /** A timer can be late, so the clock is read too. */
  #isOpenTo(approver: Approver, { recorded, approval }: Held): boolean {
    return recorded && covers(approver, approval) && Date.now() < Date.parse(approval.expiresAt);
  }

  /** Another project's looks just like one that does not exist. */
  #find(approver: Approver, id: string): Held {
    const held = this.#held.get(id);
    if (held && this.#isOpenTo(approver, held)) return held;
    throw new StockadeError('not_found', `No request ${id.slice(0, 64)} is waiting for approval`, {
      hint: 'It may have been answered, been withdrawn or expired. See "stockade approvals".',
    });
  }

  #take({ approval, timer }: Held): boolean {
    clearTimeout(timer);
    return this.#held.delete(approval.id);
  }

  /** For denials that nobody chose, which happen even if they cannot be recorded. */
  #drop(held: Held, outcome: Exclude<Outcome, 'approved'>, reason: string): void {
    if (!this.#take(held)) return;
    const settle = (): void => this.#settle(held, outcome, reason);
    this.#audit.recordDurably(outcomeEvent(held.approval, outcome, reason)).then(settle, settle);
  }

  #settle({ approval, recorded, resolve }: Held, outcome: Outcome, reason: string): void {
    resolve({ allowed: outcome === 'approved', reason });
    if (recorded) for (const watcher of this.#watchers) watcher({ type: 'settled', approval, outcome, reason });
  }
}
