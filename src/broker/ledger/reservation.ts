import type { BrokerCall } from '../broker-call.ts';
import type { Extras, Usage } from './usage.ts';

export interface Wanted {
  call: BrokerCall;
  provider: { name: string; url: string };
  /** As the provider knows it. */
  model: string;
  /** Infinity if the provider adds input of its own. The model's context window then bounds it. */
  maxInputTokens: number;
  /** For each choice. Undefined if the request names no limit. */
  maxOutputTokens: number | undefined;
  /** Lets the ledger lower the output as far as this, to what the budget can pay for. */
  minOutputTokens?: number;
  extras?: Extras;
}

export interface Spend {
  usd: number;
  tokens: number;
}

/** The most that one call can cost, set aside. Of `settle` and `cancel`, only the first call counts. */
export interface Reservation {
  /** The provider must be held to this. It is undefined only if the request has no limit and no budget applies. */
  readonly maxOutputTokens: number | undefined;
  /** With no usage, all that was reserved is charged, but for the input if `begun` has reported that. */
  settle(usage: Usage | undefined, begun?: Usage): Spend;
  /** For a call that the provider cannot have billed. */
  cancel(): void;
}
