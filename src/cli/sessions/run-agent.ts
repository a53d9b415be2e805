import { constants } from 'node:os';
import type { ApiClient } from '../../client/api-client.ts';
import { Sessions } from '../../client/sessions.ts';
import type { Session, SessionBudget, SessionRequest } from '../../core/session-shapes.ts';
import { say } from '../../setup/progress.ts';
import { plannedCopies, type SandboxOptions, sandboxRequest, templateOf } from '../commands/sandbox-options.ts';
import { connect } from '../find-server.ts';
import { print, printJson } from '../output.ts';
import { terminalSize } from '../remote-command.ts';
import { Attachment } from './attachment.ts';

/** What `agent run` and `agent resume` share. */
export interface StartOptions {
  budget?: number;
  tokens?: number;
  providerKey?: Record<string, string>;
  timeout?: number;
  detach?: boolean;
  json?: boolean;
}

export interface AgentRunOptions extends SandboxOptions, StartOptions {
  resume?: string;
  restarts?: number;
  restartOnFailure?: boolean;
}

export interface AgentPlan {
  /** The user's own options are laid over it. */
  request: SessionRequest;
  /** Before `--copy`, and the start. If it throws, the session is removed. */
  prepare?(session: Session & { sandbox: string }): Promise<void>;
  /** When the session has ended while the user was attached. */
  afterwards?(session: Session): void | Promise<void>;
}

export type NamedAgent = (words: string[], options: AgentRunOptions, client: ApiClient) => Promise<AgentPlan>;

const LEAVING = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

export function budgetOf({ budget: usd, tokens }: StartOptions): SessionBudget | undefined {
  return (usd ?? tokens) === undefined ? undefined : { usd, tokens };
}

export function printDetached(session: Session, { json }: StartOptions): void {
  if (json) printJson(session);
  else print(session.id);
  if (process.stderr.isTTY) say(`to watch it: stockade agent attach ${session.id}`);
}

function requestFor(planned: SessionRequest, options: AgentRunOptions): SessionRequest {
  const { user, workdir, resume, restarts, restartOnFailure, timeout: timeoutMs, tty, detach } = options;
  const given: SessionRequest = {
    ...sandboxRequest(options),
    ...{ user, workdir, restarts, restartOnFailure, timeoutMs },
    resume: resume === undefined ? undefined : ['/bin/sh', '-c', resume],
    tty: tty ? terminalSize() : undefined,
    budget: budgetOf(options),
    env: { ...planned.env, ...options.env },
    providerKeys: { ...planned.providerKeys, ...options.providerKey },
  };
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  return { stdin: !detach, ...planned, ...Object.fromEntries(set), start: false };
}

/** Nothing is left of a session whose agent never ran, however `work` fails or is interrupted. */
async function orDiscard<T>(sessions: Sessions, id: string, work: () => Promise<T>): Promise<T> {
  const discard = (): Promise<unknown> =>
    sessions
      .stop(id)
      .then(() => sessions.remove(id))
      .catch(() => {});
  const leave = (signal: NodeJS.Signals): void =>
    void discard().then(() => process.exit(128 + constants.signals[signal]));
  for (const signal of LEAVING) process.once(signal, leave);
  try {
    return await work();
  } catch (error) {
    // The server may have gone just after the start.
    if ((error as { code?: string }).code !== 'unavailable') await discard();
    throw error;
  } finally {
    for (const signal of LEAVING) process.off(signal, leave);
  }
}

/** Gives the exit status. */
export async function runAgent(words: string[], options: AgentRunOptions, named?: NamedAgent): Promise<number> {
  const copyAll = plannedCopies(options.copy);
  const template = await templateOf(options);
  const client = await connect(options);
  const plan = (await named?.(words, options, client)) ?? { request: words.length > 0 ? { command: words } : {} };
  const request = requestFor(plan.request, { ...options, template });
  const sessions = new Sessions(client);
  const created = (await sessions.create(request)) as Session & { sandbox: string };
  const session = await orDiscard(sessions, created.id, async () => {
    await plan.prepare?.(created);
    await copyAll(client, created.sandbox, request);
    return sessions.start(created.id);
  });
  if (options.detach) {
    printDetached(session, options);
    return 0;
  }
  const input = request.stdin || request.tty ? 'all' : 'none';
  const { status, ended } = await new Attachment(client, session, input).run(0);
  if (ended) await plan.afterwards?.(ended);
  return status;
}
