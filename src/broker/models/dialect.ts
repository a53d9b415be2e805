import type { HistoryApi } from '../history/exchange.ts';
import type { Usage } from '../ledger/usage.ts';
import type { Findings } from './findings.ts';
import type { Json } from './json.ts';
import type { Destination } from './routing.ts';

/** Puts one stream's events together into the reply that a request with no stream would have got. */
export interface Assembly {
  /** Gives what the client is to see of the event: the same object, another, or nothing. */
  take(event: Json): Json | undefined;
  /** Its last event has come. */
  readonly isOver: boolean;
  /** The model has finished, so the reply's usage is final. */
  readonly isWhole: boolean;
  reply(): Json;
}

/** A request's bounds, and what must be sent so that the provider keeps to them. */
export interface Plan {
  maxOutputTokens: number | undefined;
  /** What the model spends before it can answer. */
  thinkingTokens?: number;
  choices?: number;
  /** Fields that replace the request's. */
  changes?: Json;
  /** The fields that hold the limit on output. */
  limitFields: string[];
}

/** One route of a provider's API. */
export interface Dialect {
  /** Under the provider's URL. */
  path: string;
  history?: HistoryApi;
  /** The top-level fields that are passed on. */
  fields: Set<string>;
  /** Unset: the route is free. */
  usageOf?(reply: Json): Usage | undefined;
  /** The input that an unfinished reply has reported, with no output. */
  inputOf?(reply: Json): Usage | undefined;
  plan(body: Json, findings: Findings, destination: Destination): Plan;
  /** The provider's route that counts a request's input, and the fields that it takes. */
  counter?: { path: string; fields: Set<string> };
  assemble?(body: Json): Assembly;
  /** The ids of what the provider has stored of a reply, besides files and containers. */
  storedBy?(reply: Json, usage: Usage | undefined): [id: string, tokens: number | undefined][];
}
