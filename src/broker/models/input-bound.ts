import type { Dialect } from './dialect.ts';
import type { Findings } from './findings.ts';
import type { Hold } from './intake.ts';
import { countOf, type Json, objectOf } from './json.ts';
import type { Line } from './line.ts';
import type { Destination } from './routing.ts';

/** What a chat template adds, and what a provider adds to explain tools. */
const TEMPLATE_TOKENS = 128;
const TOOL_PROMPT_TOKENS = 1024;
const BUILT_IN_TOOL_TOKENS = 8192;
/** Providers call their counts estimates. */
const COUNT_MARGIN = 1.05;

/** A provider scales an image down, so its cost has a ceiling, and no relation to its bytes. */
function imageTokens({ provider, model }: Destination): number {
  if (provider.api === 'anthropic') return 5000;
  return model.includes('4o-mini') ? 50_000 : 36_000;
}

/** No token is shorter than a byte. `bytes` is the size of the request's JSON. */
export function maxInputTokens(bytes: number, hasTools: boolean, findings: Findings, destination: Destination): number {
  const { isOpenEnded, images, imageBytes, builtInTools } = findings;
  if (isOpenEnded || findings.hasProviderTools) return Infinity;
  const added = TEMPLATE_TOKENS + (hasTools ? TOOL_PROMPT_TOKENS : 0) + builtInTools * BUILT_IN_TOOL_TOKENS;
  return bytes - imageBytes + images * imageTokens(destination) + added;
}

/** A closer bound, by the provider's own count, if it gives one. That count is free, but takes a round trip. */
export async function countedInput(
  line: Line,
  { counter }: Dialect,
  body: Json,
  signal: AbortSignal,
  hold: Hold,
): Promise<number | undefined> {
  if (!counter) return undefined;
  const asked = Object.fromEntries(Object.entries(body).filter(([key]) => counter.fields.has(key)));
  const answer = await line.ask(counter.path, Buffer.from(JSON.stringify(asked)), signal, hold).catch(() => undefined);
  const tokens = countOf(objectOf(answer).input_tokens);
  return tokens > 0 ? Math.ceil(tokens * COUNT_MARGIN) + TOOL_PROMPT_TOKENS : undefined;
}
