import type { Figures } from '../../store/ledger-tables.ts';
import { type Amount, greater } from './amount.ts';
import { costOf } from './cost.ts';
import type { Estimate } from './estimate.ts';
import type { Quote } from './price-list.ts';
import type { Wanted } from './reservation.ts';
import { believable, type Usage } from './usage.ts';

export interface Charge {
  amount: Amount;
  figures: Partial<Figures>;
}

/** A provider that reports more than was reserved is believed, since it will bill that. */
export function chargeFor(
  reported: Usage | undefined,
  begun: Usage | undefined,
  { extras = {} }: Wanted,
  quote: Quote,
  reserved: Estimate,
): Charge {
  const usage = believable(reported);
  if (usage) {
    const price = quote(usage.serviceTier ?? extras.serviceTier);
    return charge(usage, price ? costOf(price, usage) : reserved.amount.usd, false);
  }
  // Each round of a provider's tools adds to the input that it first reported.
  const input = extras.rounds || extras.unlimited ? undefined : believable(begun);
  if (!input) return charge(reserved, reserved.amount.usd, true);
  const { outputTokens } = reserved;
  const most = { ...input, outputTokens };
  const kinds = [{}, { reasoningTokens: outputTokens }, { outputAudioTokens: extras.audio ? outputTokens : 0 }];
  const prices = [undefined, extras.serviceTier, input.serviceTier].flatMap((tier) => quote(tier) ?? []);
  const costs = prices.flatMap((price) => kinds.map((kind) => costOf(price, { ...most, ...kind })));
  return charge(most, costs.reduce(greater, 0n), true);
}

function charge(usage: Usage, usd: bigint, isEstimated: boolean): Charge {
  return {
    amount: { usd, tokens: BigInt(usage.inputTokens + usage.outputTokens) },
    figures: {
      nano_usd: Number(usd),
      calls: 1,
      estimated_calls: isEstimated ? 1 : 0,
      input_tokens: usage.inputTokens,
      output_tokens: usage.outputTokens,
      cache_read_tokens: usage.cacheReadTokens,
      cache_write_tokens: usage.cacheWriteTokens,
      reasoning_tokens: usage.reasoningTokens,
    },
  };
}
