import { unescape as decodePath } from 'node:querystring';
import { setTimeout as sleep } from 'node:timers/promises';
import { clip } from '../../audit/event.ts';
import type { Provider } from '../../config/providers-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { sendJson } from '../../core/json-reply.ts';
import type { BrokerCall } from '../broker-call.ts';
import { chat, embeddings } from './chat.ts';
import type { Dialect } from './dialect.ts';
import { sendFailure } from './failure.ts';
import { Intake } from './intake.ts';
import { countTokens, messages } from './messages.ts';
import { callModel, type GatewayParts, type ModelCallParts } from './model-call.ts';
import { listModels } from './model-list.ts';
import { responses } from './responses.ts';
import { StoredIds } from './stored-ids.ts';
import { Upstream } from './upstream.ts';

const UPGRADE_REQUIRED = 426;
const CLOSING_MS = 1000;

const POSTS = new Map<string, Dialect>([
  ['/openai/v1/chat/completions', chat],
  ['/openai/v1/responses', responses],
  ['/openai/v1/embeddings', embeddings],
  ['/anthropic/v1/messages', messages],
  ['/anthropic/v1/messages/count_tokens', countTokens],
]);

/** OpenAI's and Anthropic's APIs, as far as a sandbox may use them. */
export class Gateway {
  readonly #parts: ModelCallParts;
  readonly #inFlight = new Set<Promise<void>>();

  constructor(parts: GatewayParts) {
    const upstream = new Upstream(parts.config, parts.secrets);
    this.#parts = { ...parts, upstream, intake: new Intake(), storedIds: new StoredIds(parts.store) };
  }

  async serve(call: BrokerCall, api: Provider['api']): Promise<void> {
    const { request, response, path } = call;
    const { config, upstream, intake } = this.#parts;
    const dialect = POSTS.get(path);
    if (dialect && request.method === 'POST') {
      const done = callModel(this.#parts, call, api, dialect);
      this.#inFlight.add(done);
      return done.finally(() => this.#inFlight.delete(done));
    }
    // On this status, and no other, Codex turns to plain HTTP at once.
    if (dialect && request.headers.upgrade)
      return sendFailure(
        response,
        api,
        new StockadeError('unsupported', 'The gateway has no WebSocket; use POST'),
        UPGRADE_REQUIRED,
      );
    const listed = /^\/\w+\/v1\/models(?:\/(.+))?$/.exec(path);
    if (listed && request.method === 'GET') {
      await call.record('model.call', 'Listed the models', { route: 'models' });
      const listing = { call, upstream, hold: intake.holdFor(call) };
      return sendJson(
        response,
        200,
        await listModels(listing, config.current.providers, api, listed[1] && decodePath(listed[1])),
      );
    }
    const served = [...POSTS.keys()].filter((route) => route.startsWith(`/${api}/`));
    throw new StockadeError('not_found', `The gateway does not pass on ${request.method} ${clip(path, 200)}`, {
      hint: `It serves POST ${served.join(', ')} and GET /${api}/v1/models.`,
    });
  }

  /** Calls that were cut are settled and recorded first. */
  async close(): Promise<void> {
    this.#parts.upstream.close();
    await Promise.race([Promise.allSettled(this.#inFlight), sleep(CLOSING_MS, undefined, { ref: false })]);
  }
}
