import type { Budget } from '../../sandboxes/session-grant.ts';

/** Money is whole billionths of a dollar. */
export interface Amount {
  usd: bigint;
  tokens: bigint;
}

export const UNITS = ['usd', 'tokens'] as const;
export type Unit = (typeof UNITS)[number];

export const NOTHING: Amount = { usd: 0n, tokens: 0n };

export const plus = (a: Amount, b: Amount): Amount => ({ usd: a.usd + b.usd, tokens: a.tokens + b.tokens });
export const minus = (a: Amount, b: Amount): Amount => ({ usd: a.usd - b.usd, tokens: a.tokens - b.tokens });
export const times = ({ usd, tokens }: Amount, by: bigint): Amount => ({ usd: usd * by, tokens: tokens * by });
export const isWithin = (a: Amount, b: Amount): boolean => a.usd <= b.usd && a.tokens <= b.tokens;
export const greater = (a: bigint, b: bigint): bigint => (a > b ? a : b);

export const toNano = (usd: number): bigint => BigInt(Math.round(usd * 1e9));
export const fromNano = (nano: bigint | number): number => Number(nano) / 1e9;

export function limitOf(budget: Budget | undefined, unit: Unit): bigint | undefined {
  const limit = budget?.[unit];
  if (limit === undefined) return undefined;
  return unit === 'usd' ? toNano(limit) : BigInt(Math.floor(limit));
}

export function plain(value: bigint, unit: Unit): number {
  return unit === 'usd' ? fromNano(value) : Number(value);
}

export function describe(value: bigint, unit: Unit): string {
  if (unit === 'tokens') return `${value} tokens`;
  const decimals = fromNano(value).toFixed(9);
  return `$${decimals.replace(/0{1,7}$/, '')}`;
}
