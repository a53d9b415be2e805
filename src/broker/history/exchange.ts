import type { JsonObject } from '../../core/json-shape.ts';

export const HISTORY_APIS = ['chat', 'responses', 'messages'] as const;

/** OpenAI's chat completions and responses, and Anthropic's messages. */
export type HistoryApi = (typeof HISTORY_APIS)[number];

export type Json = JsonObject;

export const OUTCOMES = ['complete', 'failed', 'cut'] as const;

/** One call of a model. */
export interface Exchange {
  api: HistoryApi;
  model: string;
  /** As `expand` gave it. */
  request: Json;
  /** The provider's whole reply, or as much as came. */
  reply?: unknown;
  outcome: (typeof OUTCOMES)[number];
  status?: number;
  error?: string;
  usage?: object;
  /** In milliseconds since 1970. */
  startedAt?: number;
}
