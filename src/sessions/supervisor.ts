import { setTimeout as sleep } from 'node:timers/promises';
import { requireOwner } from '../access/caller.ts';
import type { Keys } from '../access/keys.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Storage } from '../catalogue/storage.ts';
import { type ErrorCode, StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { SessionEnding } from '../core/session-shapes.ts';
import { formatDuration } from '../core/units.ts';
import type { Depot } from '../depot/depot.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Creation } from '../sandboxes/creation.ts';
import type { Guests } from '../sandboxes/guests.ts';
import { backOffMs, signalTree } from '../sandboxes/kept-command.ts';
import type { Lives } from '../sandboxes/lives.ts';
import type { Notices } from '../sandboxes/output-log.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import { AgentWatch } from './agent-watch.ts';
import type { HostedSession } from './hosted-session.ts';
import { died, failed, frozenOut, timedOut } from './outcomes.ts';
import { sandboxTerms } from './sandbox-terms.ts';
import type { SessionRows } from './session-rows.ts';

export interface SupervisorParts {
  rows: SessionRows;
  audit: AuditLog;
  keys: Keys;
  storage: Storage;
  depot?: Depot;
  sandboxes: Sandboxes;
  creation: Creation;
  lives: Lives;
  guests: Guests;
  commands: Commands;
  notices: Notices;
  log: Logger;
}

/** How long the agent has to act on SIGTERM. */
const GRACE_MS = 3000;
/** The guest kills the agent at its timeout, and then none of its output is lost. Ours is for a guest that does not. */
const TIMEOUT_LAG_MS = 1000;
const RETRY_MS = 1000;
/** A start that fails thus may work in a moment. */
const PASSING: ErrorCode[] = ['exhausted', 'unavailable', 'timeout', 'sandbox_gone'];

/** Takes a session from wherever its record says that it is to its end. Each step can be taken again after a crash. */
export class Supervisor {
  readonly done: Promise<void>;
  readonly #parts: SupervisorParts;
  readonly #session: HostedSession;
  readonly #interruption = new AbortController();
  #isLeaving = false;

  constructor(parts: SupervisorParts, session: HostedSession) {
    this.#parts = parts;
    this.#session = session;
    const own = this.#sandboxes().find(({ record }) => record.id === session.record.sandbox);
    if (own) this.#adopt(own);
    this.done = this.#run();
  }

  /** The agent is asked first. An end that is already decided stands. */
  async end(ending: SessionEnding): Promise<void> {
    const session = this.#session;
    const { record, sandbox, pid } = session;
    if (record.ending) return;
    record.ending = { ...ending, atMs: Date.now() };
    if (sandbox && pid && !session.isHeldStill) {
      const signal = AbortSignal.timeout(GRACE_MS);
      void signalTree(
        this.#parts.guests,
        { sandbox, actor: undefined, signal },
        { process: { pid }, signal: 'SIGTERM' },
      );
      setTimeout(() => this.#interruption.abort(), GRACE_MS).unref();
    } else this.#interruption.abort();
    await this.#parts.rows.update(record);
  }

  /** For a server that is stopping. The agent runs on. */
  leave(): Promise<void> {
    this.#isLeaving = true;
    this.#interruption.abort();
    return this.done;
  }

  async #run(): Promise<void> {
    const { record } = this.#session;
    while (record.phase !== 'ended' && !this.#isLeaving) {
      const wasEnding = record.ending !== undefined;
      try {
        await (wasEnding ? this.#finish() : this.#withinTimeout(() => this.#step()));
      } catch (error) {
        if (!wasEnding && this.#interruption.signal.aborted) continue;
        this.#parts.log(`the session ${record.id} is held up`, error);
        await sleep(RETRY_MS);
      }
    }
  }

  async #withinTimeout(step: () => Promise<void>): Promise<void> {
    const { record } = this.#session;
    let since = Date.now();
    const clock = setInterval(() => {
      // One that ended while no server ran gets the time to say so.
      if (Date.now() < Math.max(record.deadlineMs ?? Infinity, since) + TIMEOUT_LAG_MS) return;
      since = Infinity;
      this.end(timedOut(record)).catch((error) => this.#parts.log(`${record.id} was not stored`, error));
    }, TIMEOUT_LAG_MS);
    await step().finally(() => clearInterval(clock));
  }

  async #step(): Promise<void> {
    const session = this.#session;
    const { record, sandbox } = session;
    if (sandbox)
      return this.#conclude(await new AgentWatch(this.#parts, session, sandbox, this.#interruption.signal).outcome());
    if (record.phase === 'created')
      return this.#conclude(failed(new StockadeError('sandbox_gone', 'Its sandbox has ended')));
    if (record.sandbox) return this.#conclude(died('The sandbox ended while the server was down'));
    return this.#replace();
  }

  async #conclude(outcome: SessionEnding): Promise<void> {
    const session = this.#session;
    const { record, log } = session;
    // Its last words are in the log before anything says that it has ended.
    await session.until(() => log.unwrittenBytes === 0, this.#interruption.signal);
    if (record.ending) return;
    const { reason, exitCode } = outcome;
    const isDeath = reason === 'died';
    if (isDeath && record.frozen !== undefined) return this.#decide(frozenOut(record.frozen));
    if (!isDeath) return this.#decide(outcome);
    if (session.sandbox?.record.paused?.cause === 'move') return this.#moveOn(outcome);
    if (record.restarts >= record.maxRestarts)
      return this.#decide({
        ...outcome,
        message: `${outcome.message}, and no restart is left (${record.maxRestarts} allowed)`,
      });
    const restarts = ++record.restarts;
    const message = `${outcome.message}. Restart ${restarts} of ${record.maxRestarts} follows in ${formatDuration(backOffMs(restarts))}`;
    this.#parts.audit.note(session.event('session.exit', undefined, message, { exitCode, restarts }));
    log.notice({ type: 'session.exit', message });
    this.#release();
    await this.#parts.rows.update(record);
  }

  async #moveOn(outcome: SessionEnding): Promise<void> {
    const session = this.#session;
    const { record, log } = session;
    const message = `${outcome.message}. The agent starts again on another worker`;
    this.#parts.audit.note(session.event('session.exit', undefined, message, { restarts: record.restarts }));
    log.notice({ type: 'session.exit', message });
    record.isMoving = true;
    this.#release();
    await this.#parts.rows.update(record);
  }

  async #decide(ending: SessionEnding): Promise<void> {
    const { record } = this.#session;
    record.ending ??= { ...ending, atMs: Date.now() };
    await this.#parts.rows.update(record);
  }

  async #replace(): Promise<void> {
    const session = this.#session;
    const { record } = session;
    const { signal } = this.#interruption;
    await this.#endSandboxes();
    if (record.restarts > 0 && !record.isMoving) await sleep(backOffMs(record.restarts), undefined, { signal });
    if (record.frozen !== undefined) return this.#decide(frozenOut(record.frozen));
    if (Date.now() >= (record.deadlineMs ?? Infinity)) return this.#decide(timedOut(record));
    try {
      this.#adopt(await this.#boot());
    } catch (cause) {
      signal.throwIfAborted();
      const error = StockadeError.from(cause);
      if (record.isMoving && PASSING.includes(error.code)) return sleep(RETRY_MS, undefined, { signal });
      if (record.restarts > 0 && PASSING.includes(error.code))
        return this.#conclude(died(`A new sandbox did not start: ${error.message}`));
      return this.#decide(failed((session.failure = error)));
    }
    await this.#parts.rows.update(record);
  }

  async #boot(): Promise<Sandbox> {
    const { keys, creation, storage } = this.#parts;
    const { record } = this.#session;
    const owner = requireOwner(keys.find(record.owner), record.owner, 'started the session');
    await this.#rewind();
    const { template, alias, version, environment, policy, volumes, secrets } = record;
    const request = {
      ...sandboxTerms({ ...record, ...secrets }),
      ...{ policy, volumes, tokens: secrets.tokens, network: secrets.network },
      disk: { id: record.disk ?? storage.newId(), isNew: record.disk === undefined },
    };
    return creation.createFrom(owner, { template, alias, version, environment }, request, this.#interruption.signal);
  }

  /** If its disk has gone with its worker, it goes on from the last copy. With none, its inputs are gone too. */
  async #rewind(): Promise<void> {
    const { audit, depot } = this.#parts;
    const session = this.#session;
    const { disk } = session.record;
    const copy = disk && (await depot?.paused.rewind(disk));
    if (!copy) return;
    const { asOfMs } = copy;
    if (asOfMs === undefined) throw new StockadeError('not_found', 'Its files were lost with their worker');
    const message = `Its newest files were lost with their worker, so it goes on from those of ${new Date(asOfMs).toISOString()}`;
    audit.note(session.event('session.exit', undefined, message, { asOfMs }));
    session.log.notice({ type: 'session.exit', message });
  }

  #adopt(sandbox: Sandbox): void {
    const session = this.#session;
    const { record, log } = session;
    session.sandbox = sandbox;
    record.sandbox = sandbox.record.id;
    record.isMoving = undefined;
    record.tier = sandbox.record.policy.tier;
    record.disk ??= sandbox.record.disk;
    record.frozen = sandbox.frozen;
    sandbox.onEnd(() => session.changed());
    sandbox.onTerms(() => {
      // A freeze that comes as the agent dies still counts.
      if (sandbox.frozen !== record.frozen && (sandbox.frozen !== undefined || session.sandbox === sandbox)) {
        record.frozen = sandbox.frozen;
        this.#parts.rows.update(record).catch((error) => this.#parts.log(`${record.id} was not stored`, error));
      }
      session.changed();
    });
    log.follow(this.#parts.notices, sandbox);
  }

  #release(): void {
    const session = this.#session;
    session.sandbox = session.pid = session.record.sandbox = undefined;
    session.changed();
  }

  async #finish(): Promise<void> {
    const { audit, rows } = this.#parts;
    const session = this.#session;
    const { record, log } = session;
    const { reason, exitCode, message } = record.ending as SessionEnding;
    audit.note(session.event('session.end', undefined, message, { reason, exitCode }));
    await this.#endSandboxes();
    this.#release();
    record.isMoving = undefined;
    await rows.update({ ...record, phase: 'ended' });
    log.notice({ type: 'session.end', message });
    record.phase = 'ended';
    session.changed();
  }

  async #endSandboxes(): Promise<void> {
    const { lives, sandboxes, log } = this.#parts;
    const { record } = this.#session;
    for (const sandbox of this.#sandboxes()) {
      await lives
        .sync(sandbox, { thenEnd: true })
        .catch((error) => log(`the disk of ${record.id} was not synced`, error));
      record.frozen ??= sandbox.frozen;
      await sandboxes.ended(sandbox.ref, { reason: 'killed', detail: 'its agent had ended' });
    }
  }

  #sandboxes(): Sandbox[] {
    return [...this.#parts.sandboxes.index.ofSession(this.#session.record.id)];
  }
}
