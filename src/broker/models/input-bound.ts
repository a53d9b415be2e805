import type { Findings } from './findings.ts';
import type { Destination } from './routing.ts';

/** What a chat template adds, and what a provider adds to explain tools. */
const TEMPLATE_TOKENS = 128;
const TOOL_PROMPT_TOKENS = 1024;
const BUILT_IN_TOOL_TOKENS = 8192;

/** A provider scales an image down, so its cost has a ceiling, and no relation to its bytes. */
function imageTokens({ provider, model }: Destination): number {
  if (provider.api === 'anthropic') return 5000;
  return model.includes('4o-mini') ? 50_000 : 36_000;
}

/** No token is shorter than a byte. `bytes` is the size of the request's JSON. */
export function maxInputTokens(bytes: number, hasTools: boolean, findings: Findings, destination: Destination): number {
  const { isOpenEnded, images, imageBytes, builtInTools } = findings;
  if (isOpenEnded) return Infinity;
  const added = TEMPLATE_TOKENS + (hasTools ? TOOL_PROMPT_TOKENS : 0) + builtInTools * BUILT_IN_TOOL_TOKENS;
  return bytes - imageBytes + images * imageTokens(destination) + added;
}
