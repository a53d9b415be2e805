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
  audio?: boolean;
  /** False if the request cannot write to the provider's cache. */
  cacheWrites?: boolean;
  serviceTier?: string;
}
