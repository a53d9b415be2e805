import type { JsonObject } from '../../core/json-shape.ts';
import type { Offer, ToolResult } from './tool.ts';

/** One sandbox's, or the operator's, dealings with one server. Its failures are scrubbed `PostFailure`s. */
export interface Upstream {
  list(): Promise<Offer[]>;
  /** Throws if the arguments cannot be sent. Otherwise it gives the function that sends them, once. */
  prepare(offer: Offer, given: JsonObject): (signal: AbortSignal) => Promise<ToolResult>;
  close(): Promise<void>;
}
