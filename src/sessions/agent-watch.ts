import { setTimeout as sleep } from 'node:timers/promises';
import { type ErrorCode, StockadeError } from '../core/errors.ts';
import type { SessionEnding } from '../core/session-shapes.ts';
import { formatBytes, formatDuration } from '../core/units.ts';
import type { FollowedCommand } from '../sandboxes/commands.ts';
import type { Visit } from '../sandboxes/guests.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { HostedSession } from './hosted-session.ts';
import { died, failed, ofExit, ofLoss, stopped } from './outcomes.ts';
import type { SupervisorParts } from './supervisor.ts';

const ABANDONED_AFTER_MS = 30 * 60_000;
const PASSING: ErrorCode[] = ['sandbox_gone', 'timeout', 'unavailable', 'exhausted', 'internal'];
const RETRY_MS = 250;
const MAX_RETRIES = 20;

/** The agent in one sandbox, from before its start to its end. */
export class AgentWatch {
  readonly #parts: SupervisorParts;
  readonly #session: HostedSession;
  readonly #visit: Visit;

  constructor(parts: SupervisorParts, session: HostedSession, sandbox: Sandbox, signal: AbortSignal) {
    this.#parts = parts;
    this.#session = session;
    this.#visit = { sandbox, actor: session.record.owner, signal };
  }

  /** It throws only when the signal has fired. */
  async outcome(): Promise<SessionEnding> {
    const session = this.#session;
    const { sandbox, signal } = this.#visit;
    const givenUp = await this.#untilStarted();
    if (givenUp) return givenUp;
    for (let retries = 0; ; retries++) {
      if (session.isHeldStill) retries = 0;
      await session.until(() => !session.isHeldStill || ofLoss(sandbox), signal);
      const loss = ofLoss(sandbox);
      if (loss) return loss;
      try {
        return await this.#follow((await this.#find()) ?? (await this.#start()));
      } catch (cause) {
        signal.throwIfAborted();
        if (session.isHeldStill || ofLoss(sandbox)) continue;
        const error = StockadeError.from(cause);
        if (!PASSING.includes(error.code)) return failed((session.failure = error));
        if (retries >= MAX_RETRIES) return died(`The agent could not be followed: ${error.message}`);
        await sleep(RETRY_MS, undefined, { signal });
      }
    }
  }

  /** While files go in. Only some of them may have, so the agent is not started in another sandbox. */
  async #untilStarted(): Promise<SessionEnding | undefined> {
    const session = this.#session;
    const { sandbox, signal } = this.#visit;
    const since = Date.now();
    const isAbandoned = (): boolean => Date.now() - Math.max(since, sandbox.usedAtMs) > ABANDONED_AFTER_MS;
    const clock = setInterval(() => session.changed(), 60_000);
    const isOver = () => session.record.phase !== 'created' || ofLoss(sandbox) || isAbandoned();
    await session.until(isOver, signal).finally(() => clearInterval(clock));
    if (session.record.phase !== 'created') return undefined;
    const loss = ofLoss(sandbox);
    return loss
      ? failed(new StockadeError('sandbox_gone', loss.message))
      : stopped(`The session was not started within ${formatDuration(ABANDONED_AFTER_MS)}`);
  }

  /** The guest never forgets the agent, so one that it does not know has not been started, whatever a crash cut short. */
  async #find(): Promise<FollowedCommand | undefined> {
    const { record, log } = this.#session;
    const from = log.takenFrom(this.#visit.sandbox.record.id);
    return this.#parts.commands
      .attach({ ...this.#visit, actor: undefined }, { tag: record.id }, from)
      .catch((error: StockadeError) => (error.code === 'not_found' ? undefined : Promise.reject(error)));
  }

  async #start(): Promise<FollowedCommand> {
    const { audit, commands, lives } = this.#parts;
    const session = this.#session;
    const { id, user, workdir, tty, stdin = false, deadlineMs, hasRun, secrets, restarts, sandbox } = session.record;
    const [cmd = '', ...args] = secrets.once ?? (hasRun ? secrets.resume : undefined) ?? secrets.command;
    // Its inputs, and the name of its disk, must outlast a power cut.
    if (!hasRun) await lives.sync(this.#visit.sandbox);
    const message = `Starting the agent${hasRun ? ' again' : ''} in the sandbox ${sandbox}`;
    await audit.record(session.event('session.start', this.#visit.actor, message, { restarts }));
    session.log.notice({ type: 'session.start', message, details: { sandbox } });
    const envs: Record<string, string> = tty && !secrets.env.TERM ? { TERM: 'xterm-256color' } : {};
    const timeoutMs = deadlineMs && Math.max(deadlineMs - Date.now(), 1);
    const config = { cmd, args, envs, cwd: workdir };
    return commands.start(this.#visit, { user, config, stdin, pty: tty, tag: id, timeoutMs, kept: true });
  }

  async #follow(command: FollowedCommand): Promise<SessionEnding> {
    const session = this.#session;
    const { record, log } = session;
    const { sandbox, signal } = this.#visit;
    const { id } = sandbox.record;
    let taken = command.offset ?? 0;
    const missed = taken - log.takenFrom(id);
    if (missed > 0) log.notice({ type: 'dropped', message: `${formatBytes(missed)} of output was lost` });
    record.hasRun = true;
    record.secrets.once = undefined;
    await this.#parts.rows.update(record).catch((error) => this.#parts.log(`${record.id} was not stored`, error));
    session.pid = command.pid;
    session.changed();
    for (let next = await command.next(); ; next = await command.next()) {
      if (next.kind === 'end') {
        const ending = ofExit(record, next.end);
        if (next.end.limit && ending.reason === 'exited') log.notice({ type: 'session.exit', message: ending.message });
        return ending;
      }
      taken += next.bytes.length;
      log.output(next.kind, next.bytes, id, taken);
      await session.until(() => !log.isFull, signal);
    }
  }
}
