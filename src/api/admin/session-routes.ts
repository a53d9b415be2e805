import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { jsonFrame } from '../../core/frames.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import type { Session } from '../../core/session-shapes.ts';
import type { HostedSession } from '../../sessions/hosted-session.ts';
import type { Sessions } from '../../sessions/sessions.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { APPROVING_ROLES } from './approval-routes.ts';
import { beginFrames } from './frame-reply.ts';
import { type Route, route } from './route.ts';
import { holdWith, sandboxJson } from './sandbox-routes.ts';
import { outputMessage, sendOutput } from './session-output.ts';
import { resumeRequest, sessionRequest, sessionSchema, terminalSize } from './session-schemas.ts';

/** What `compose` adds to the services. */
export interface SessionServices {
  sessions: Sessions;
}

async function sessionJson({ ledger }: Services, { record, state, log }: HostedSession): Promise<Session> {
  const { id, project, sandbox, policy, user, workdir, metadata, budget, restarts, maxRestarts, ending } = record;
  return {
    ...{ id, state, sandbox, policy, user, workdir, metadata, budget, restarts, maxRestarts },
    command: record.secrets.command,
    template: record.alias ?? record.template,
    tty: record.tty !== undefined,
    createdAt: isoTime(record.createdAtMs),
    logEnd: log.end,
    ending:
      ending && state === 'ended'
        ? { reason: ending.reason, exitCode: ending.exitCode, message: ending.message, at: isoTime(ending.atMs) }
        : undefined,
    spent: await ledger.spendOf(project, id),
  };
}

export const SESSION_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/sessions',
    summary: 'Make a session, and start its agent unless `start` is false',
    body: sessionRequest,
    status: 201,
    reply: sessionSchema,
    handle: async ({ services, caller, body, c }) =>
      sessionJson(services, await services.sessions.create(caller, body, hangUpSignal(c.env.outgoing))),
  }),
  route({
    method: 'get',
    path: '/sessions',
    summary: "List the project's sessions, newest first",
    reply: z.array(sessionSchema),
    handle: ({ services, caller }) =>
      Promise.all(services.sessions.list(caller).map((each) => sessionJson(services, each))),
  }),
  route({
    method: 'get',
    path: '/sessions/{id}',
    summary: 'Describe a session',
    reply: sessionSchema,
    handle: ({ services, caller, id }) => sessionJson(services, services.sessions.get(caller, id)),
  }),
  route({
    method: 'post',
    path: '/sessions/{id}/start',
    summary: 'Start the agent of a session that was made with `start: false`',
    reply: sessionSchema,
    handle: async ({ services, caller, id, c }) =>
      sessionJson(services, await services.sessions.start(caller, id, hangUpSignal(c.env.outgoing))),
  }),
  route({
    method: 'post',
    path: '/sessions/{id}/stop',
    summary: 'End a session, and keep its files, log and history',
    reply: sessionSchema,
    handle: async ({ services, caller, id }) => sessionJson(services, await services.sessions.stop(caller, id)),
  }),
  route({
    method: 'post',
    path: '/sessions/{id}/resume',
    summary: 'Start an ended session again, on its files',
    body: resumeRequest,
    reply: sessionSchema,
    handle: async ({ services, caller, id, body, c }) =>
      sessionJson(services, await services.sessions.resume(caller, id, body, hangUpSignal(c.env.outgoing))),
  }),
  route({
    method: 'post',
    path: '/sessions/{id}/input',
    summary: "Write to the agent's stdin or terminal, close its stdin, or resize its terminal",
    body: z.strictObject({ data: z.base64().optional(), end: z.boolean().optional(), size: terminalSize.optional() }),
    handle({ services, caller, id, body: { data, ...rest }, c }) {
      const bytes = data ? Buffer.from(data, 'base64') : undefined;
      return services.sessions.input(caller, id, { ...rest, bytes }, hangUpSignal(c.env.outgoing));
    },
  }),
  route({
    method: 'get',
    path: '/sessions/{id}/output',
    summary:
      "Read a session's output and notices from a position, or from that far before the end. `done` describes it",
    query: z.strictObject({ from: z.coerce.number().int().default(0), follow: z.stringbool().default(false) }),
    frames: 'reply',
    async handle({ services, caller, id, query, c }) {
      const response = c.env.outgoing;
      const session = services.sessions.get(caller, id);
      const first = {
        session: await sessionJson(services, session),
        mayApprove: APPROVING_ROLES.includes(caller.role),
      };
      beginFrames(response).write(outputMessage(first));
      try {
        await sendOutput(services.approvals, session, response, { ...query, signal: hangUpSignal(response) });
        response.end(jsonFrame('done', await sessionJson(services, session)));
      } catch (error) {
        response.end(jsonFrame('error', StockadeError.from(error)));
      }
    },
  }),
  route({
    method: 'post',
    path: '/sessions/{id}/inspect',
    summary:
      "Make a sandbox on a copy of a session's files, with no network and no token, that lasts as long as this connection. The first frame describes it",
    frames: 'reply',
    async handle({ services, caller, id, c }) {
      const response = c.env.outgoing;
      const sandbox = await services.sessions.inspect(caller, id, hangUpSignal(response));
      beginFrames(response).write(jsonFrame('message', sandboxJson(sandbox)));
      holdWith(services.sandboxes, sandbox, response);
    },
  }),
  route({
    method: 'delete',
    path: '/sessions/{id}',
    summary: 'Delete an ended session with its files, log and objects and, with an admin key, its history',
    reply: z.object({ historyKept: z.boolean() }),
    handle: ({ services, caller, id }) => services.sessions.remove(caller, id),
  }),
];
