import { StockadeError } from '../core/errors.ts';
import { bytesFrame } from '../core/frames.ts';
import type { SessionEnding } from '../core/session-shapes.ts';
import { formatDuration } from '../core/units.ts';
import type { FollowedCommand } from '../sandboxes/commands.ts';
import type { Visit } from '../sandboxes/guests.ts';
import { followKept } from '../sandboxes/kept-command.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { HostedSession } from './hosted-session.ts';
import { died, failed, ofExit, ofLoss, stopped } from './outcomes.ts';
import type { SupervisorParts } from './supervisor.ts';

const ABANDONED_AFTER_MS = 30 * 60_000;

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
    const { record, log } = session;
    const { sandbox } = this.#visit;
    const givenUp = await this.#untilStarted();
    if (givenUp) return givenUp;
    const kept = await followKept(this.#parts.commands, {
      ...{ visit: this.#visit, tag: record.id, log, changes: session },
      isStill: () => session.isHeldStill,
      taken: () => log.takenFrom(sandbox.record.id),
      start: () => this.#start(),
      onFound: (command) => this.#found(command),
      onOutput(kind, bytes, taken) {
        log.mark(sandbox.record.id, taken);
        log.append(bytesFrame(kind, bytes));
      },
    });
    if (kept.kind === 'lost') return ofLoss(sandbox) ?? died(kept.why);
    if (kept.kind === 'refused') return failed((session.failure = kept.error));
    if (kept.kind !== 'exit') return died(`The agent could not be followed: ${kept.error.message}`);
    const ending = ofExit(record, kept.end);
    if (kept.end.limit && ending.reason === 'exited') log.notice({ type: 'session.exit', message: ending.message });
    return ending;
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

  async #found({ pid }: FollowedCommand): Promise<void> {
    const session = this.#session;
    const { record } = session;
    record.hasRun = true;
    record.secrets.once = undefined;
    await this.#parts.rows.update(record).catch((error) => this.#parts.log(`${record.id} was not stored`, error));
    session.pid = pid;
    session.changed();
  }
}
