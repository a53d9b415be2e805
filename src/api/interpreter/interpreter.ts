import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import { z } from 'zod';
import { ERROR_TABLE, StockadeError } from '../../core/errors.ts';
import { sameSecret } from '../../core/ids.ts';
import { sendError, sendJson } from '../../core/json-reply.ts';
import { parseInput } from '../../core/parse.ts';
import { hangUpSignal, parseJson } from '../../core/request-body.ts';
import { MiB } from '../../core/units.ts';
import { Cells, contextId, languageName } from '../../sandboxes/cells/cells.ts';
import { type CellEvent, cellError } from '../../sandboxes/cells/kernel-lines.ts';
import { cString, environment } from '../../sandboxes/create-request.ts';
import type { Visit } from '../../sandboxes/guests.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import { actorOf, runningSandbox } from '../envd/authenticate.ts';
import { readHeld } from '../envd/connect.ts';
import { type Asker, noteFailure } from '../failures.ts';
import type { Services } from '../services.ts';
import { streamEvents } from './event-stream.ts';

const MAX_REQUEST_BYTES = 4 * MiB;
const MAX_REASON_LENGTH = 500;

/** Python's SDK sends null for what it leaves out. */
const optional = <T extends z.ZodType>(schema: T) => schema.nullish().transform((value) => value ?? undefined);

const executeRequest = z.object({
  code: z.string(),
  context_id: optional(contextId),
  language: optional(languageName),
  env_vars: optional(environment),
});
const contextRequest = z.object({ language: optional(languageName), cwd: optional(cString.min(1).max(4096)) });

interface Call {
  request: IncomingMessage;
  response: ServerResponse;
  visit: Visit;
}

async function bodyOf<T>(call: Call, schema: z.ZodType<T>): Promise<T> {
  return parseInput(schema, parseJson(await readHeld(call, MAX_REQUEST_BYTES)), 'The request');
}

/** The SDKs take a cut for a sandbox that was killed or timed out. Any other reason has to come as an event. */
async function* untilStopped(events: AsyncIterable<CellEvent>, { sandbox, signal }: Visit): AsyncGenerator<CellEvent> {
  try {
    yield* events;
  } catch (error) {
    if (signal.aborted || ['killed', 'lifetime'].includes(sandbox.ending?.reason ?? '')) throw error;
    yield cellError('SandboxStoppedError', StockadeError.from(error).message);
  }
}

/** What E2B's interpreter in the sandbox would serve. Here it is served outside, and the guest never sees a request. */
export class Interpreter {
  readonly #services: Services;
  readonly #cells: Cells;

  constructor(services: Services) {
    this.#services = services;
    this.#cells = new Cells(services);
  }

  async serve(request: IncomingMessage, response: ServerResponse, id: string): Promise<void> {
    const asker: Asker = {};
    try {
      const sandbox = runningSandbox(this.#services, id);
      Object.assign(asker, { project: sandbox.record.project, sandbox: id });
      const route = `${request.method} ${request.url?.split('?')[0]}`;
      asker.actor = this.#actorOf(request, sandbox, route);
      await this.#route(route, {
        request,
        response,
        visit: { sandbox, actor: asker.actor, signal: hangUpSignal(response) },
      });
    } catch (cause) {
      const error = noteFailure(this.#services, request, asker, cause);
      // Of most failures, JavaScript's SDK shows only the status line.
      const reason = error.message.slice(0, MAX_REASON_LENGTH).replace(/[^ -~]+/g, ' ');
      response.statusMessage = `${STATUS_CODES[ERROR_TABLE[error.code].http]}: ${reason}`;
      sendError(response, error);
    }
  }

  /** JavaScript's SDK sends only the traffic token for contexts. That token is shared to show previews, so it runs no code. */
  #actorOf(request: IncomingMessage, sandbox: Sandbox, route: string): string {
    const token = request.headers['e2b-traffic-access-token'];
    const suffices = route !== 'POST /execute' && typeof token === 'string';
    return suffices && sameSecret(token, sandbox.record.trafficToken)
      ? 'token'
      : actorOf(this.#services, request, sandbox);
  }

  async #route(route: string, call: Call): Promise<void> {
    const { response, visit } = call;
    if (route === 'POST /execute') {
      const { code, context_id: context, language, env_vars: env } = await bodyOf(call, executeRequest);
      return streamEvents(
        response,
        untilStopped(await this.#cells.run(visit, { code, context, language, env }), visit),
      );
    }
    if (route === 'GET /health') return sendJson(response, 200, 'OK');
    if (route === 'GET /contexts') return sendJson(response, 200, await this.#cells.contexts(visit));
    if (route === 'POST /contexts')
      return sendJson(response, 200, await this.#cells.createContext(visit, await bodyOf(call, contextRequest)));
    const [, toRestart, toRemove] =
      /^(?:POST \/contexts\/([^/]+)\/restart|DELETE \/contexts\/([^/]+))$/.exec(route) ?? [];
    const id = contextId.safeParse(toRestart ?? toRemove).data;
    if (!id) throw new StockadeError('not_found', `The interpreter does not serve ${route.slice(0, 200)}`);
    await (toRestart ? this.#cells.restartContext(visit, id) : this.#cells.removeContext(visit, id));
    sendJson(response, 200, null);
  }
}
