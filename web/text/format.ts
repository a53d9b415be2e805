import { formatDuration, GiB, KiB, MiB } from '../../src/core/units.ts';

const UNITS = [86_400_000, 3_600_000, 60_000, 1000];

export const count = (value: number): string => value.toLocaleString('en-US', { maximumFractionDigits: 0 });

export const plural = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export function dollars(usd: number): string {
  const digits = usd !== 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toLocaleString('en-US', { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

export function bytes(value: number): string {
  const [name, size] = Object.entries({ GiB, MiB, KiB }).find(([, size]) => value >= size) ?? ['B', 1];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${name}`;
}

/** In its largest unit only. */
export function roughly(ms: number): string {
  const unit = UNITS.find((each) => ms >= each) ?? 1;
  return formatDuration(Math.round(ms / unit) * unit);
}

export const clock = (at: string | number): string => new Date(at).toLocaleTimeString('en-GB');

export const day = (at: string | number): string =>
  new Date(at).toLocaleDateString('en-GB', { day: 'numeric', month: 'short', year: 'numeric' });

export const wordsOf = (text: string): string[] => text.split(/[\s,]+/).filter(Boolean);

export const pairsOf = (metadata: Record<string, string>): string[] =>
  Object.entries(metadata)
    .filter(([key]) => !key.startsWith('stockade.'))
    .map((pair) => pair.join('='));

/** As a shell would take it. */
export const commandLine = (words: string[]): string =>
  words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word))).join(' ');

/** A denial's reason, for where its rule is shown apart. */
export const withoutAdvice = (reason: string): string => reason.replace(/\. To permit it, add.*/s, '');

export function budgetText({ usd, tokens }: { usd?: number | null; tokens?: number | null } = {}): string {
  return [usd != null && dollars(usd), tokens != null && plural(tokens, 'token')].filter(Boolean).join(' or ');
}

export const capitalised = (text: string): string => text.replace(/^[a-z]/, (first) => first.toUpperCase());
