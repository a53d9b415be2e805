/** What a provider reported of one call. */
export interface Usage {
  /** All of the prompt: cached, written to the cache and audio too. */
  inputTokens: number;
  /** All of the reply: reasoning and audio too. */
  outputTokens: number;
  cacheReadTokens?: number;
  /** With those that are kept for an hour. */
  cacheWriteTokens?: number;
  cacheWrite1hTokens?: number;
  reasoningTokens?: number;
  inputAudioTokens?: number;
  outputAudioTokens?: number;
  webSearches?: number;
  fileSearches?: number;
  serviceTier?: string;
}

/** What else in a request can raise its cost. */
export interface Extras {
  /** How many replies it asks for. */
  choices?: number;
  /** The most uses. */
  webSearches?: number;
  fileSearches?: number;
  /** How often the provider may run the model again, with what its own tools gave. */
  rounds?: number;
  /** Names something that the provider may repeat without limit. */
  unlimited?: string;
  /** Names something that is billed, and that no price covers. */
  unpriced?: string;
  audio?: boolean;
  /** False if the request cannot write to the provider's cache. */
  cacheWrites?: boolean;
  /** False if it cannot ask for what it writes to be kept for an hour. */
  longCache?: boolean;
  serviceTier?: string;
}

/** Of any one kind, in one call. No model comes near it. */
export const MAX_COUNT = 100_000_000;

export function isCount(value: unknown): value is number {
  return Number.isInteger(value) && (value as number) >= 0 && (value as number) <= MAX_COUNT;
}

/** Undefined if it cannot be believed. Some servers that do not count report zeros. */
export function believable(usage: Usage | undefined): Usage | undefined {
  if (!usage) return undefined;
  const { inputTokens, outputTokens, serviceTier: _, ...parts } = usage;
  const counts = [inputTokens, outputTokens, ...Object.values(parts).map((count) => count ?? 0)];
  if (!counts.every(isCount) || inputTokens + outputTokens === 0) return undefined;
  // Some providers count reasoning beside the output, and not within it.
  const { reasoningTokens = 0 } = usage;
  return reasoningTokens > outputTokens ? { ...usage, outputTokens: outputTokens + reasoningTokens } : usage;
}
