import type { Usage } from '../ledger/usage.ts';
import type { Assembly, Dialect } from './dialect.ts';
import { extended } from './growing-text.ts';
import { countOf, isObject, type Json, objectOf, objectsOf, textOf, wholeField, words } from './json.ts';

const MAX_CHOICES = 128;
/** Some providers repeat these in each chunk. */
const SAID_ONCE = words('role id type name');

/** For chat completions and responses, which name the same counts differently. */
export function openaiUsage(reply: Json, input: string, output: string): Usage | undefined {
  const usage = objectOf(reply.usage);
  if (typeof usage[input] !== 'number' || typeof usage[output] !== 'number') return undefined;
  const [read, written] = [objectOf(usage[`${input}_details`]), objectOf(usage[`${output}_details`])];
  return {
    inputTokens: usage[input],
    // Some providers count reasoning only in the total.
    outputTokens: Math.max(usage[output], countOf(usage.total_tokens) - usage[input]),
    cacheReadTokens: countOf(read.cached_tokens),
    cacheWriteTokens: countOf(read.cache_write_tokens),
    reasoningTokens: countOf(written.reasoning_tokens),
    inputAudioTokens: countOf(read.audio_tokens),
    outputAudioTokens: countOf(written.audio_tokens),
    serviceTier: textOf(reply.service_tier) || undefined,
  };
}

function append(whole: Json, delta: Json): void {
  for (const [key, value] of Object.entries(delta)) {
    if (value === null || key === '__proto__') continue;
    const before = Object.hasOwn(whole, key) ? whole[key] : undefined;
    if (typeof value === 'string') whole[key] = SAID_ONCE.has(key) ? before || value : extended(textOf(before), value);
    else if (isObject(value) && isObject(before)) append(before, value);
    else if (Array.isArray(value) && Array.isArray(before)) for (const entry of value) before.push(entry);
    else whole[key] = structuredClone(value);
  }
}

class ChatAssembly implements Assembly {
  /** `[DONE]` ends this stream. */
  readonly isOver = false;
  readonly #hidesUsage: boolean;
  readonly #head: Json = { object: 'chat.completion' };
  readonly #choices = new Map<unknown, { message: Json; calls: Map<unknown, Json>; finish?: unknown }>();

  constructor(body: Json) {
    this.#hidesUsage = objectOf(body.stream_options).include_usage !== true;
  }

  get isWhole(): boolean {
    return this.#choices.size > 0 && [...this.#choices.values()].every(({ finish }) => finish);
  }

  take(chunk: Json): Json | undefined {
    for (const key of ['id', 'created', 'model', 'service_tier', 'usage']) if (chunk[key]) this.#head[key] = chunk[key];
    const choices = objectsOf(chunk.choices);
    for (const { index = 0, delta, finish_reason } of choices) {
      const choice = this.#choices.get(index) ?? { message: { role: 'assistant', content: null }, calls: new Map() };
      const { tool_calls, ...rest } = objectOf(delta);
      append(choice.message, rest);
      for (const { index: at, ...part } of objectsOf(tool_calls)) {
        const key = at ?? part.id;
        if (!choice.calls.has(key)) choice.calls.set(key, {});
        append(choice.calls.get(key), part);
      }
      this.#choices.set(index, finish_reason ? { ...choice, finish: finish_reason } : choice);
    }
    if (!this.#hidesUsage || !('usage' in chunk)) return chunk;
    const { usage, ...seen } = chunk;
    return usage && choices.length === 0 && !chunk.error ? undefined : seen;
  }

  reply(): Json {
    const choices = [...this.#choices].map(([index, { message, calls, finish }]) => ({
      index,
      message:
        calls.size > 0 ? { ...message, content: message.content || null, tool_calls: [...calls.values()] } : message,
      finish_reason: finish ?? null,
    }));
    return { ...this.#head, choices };
  }
}

export const chat: Dialect = {
  path: '/chat/completions',
  history: 'chat',
  fields: words(`
    model messages audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens
    metadata modalities n parallel_tool_calls presence_penalty prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier stop store stream
    stream_options temperature tool_choice tools top_logprobs top_p user verbosity web_search_options
    top_k min_p repeat_penalty repetition_penalty`),
  usageOf: (reply) => openaiUsage(reply, 'prompt_tokens', 'completion_tokens'),
  assemble: (body) => new ChatAssembly(body),
  plan(body, findings, { name, provider }) {
    // To local servers, -1 means no limit.
    const given = ['max_tokens', 'max_completion_tokens'].filter((key) => (body[key] ?? -1) !== -1);
    const limits = given.map((key) => wholeField(body, key) as number);
    // OpenAI's reasoning models refuse the old field, and Ollama reads no other.
    const isOpenai = name === 'openai' || /^https:\/\/[^/]*\.openai\.(azure\.)?com\//.test(provider.url);
    const own = given.length > 0 ? given : ['max_completion_tokens'];
    if (body.web_search_options != null) findings.need('web_search', 'web_search_options');
    if (findings.hasProviderTools) findings.unlimited ??= "a provider's own tools in a chat completion";
    const stream_options = { ...objectOf(body.stream_options), include_usage: true };
    return {
      maxOutputTokens: limits.length > 0 ? Math.min(...limits) : undefined,
      choices: wholeField(body, 'n', MAX_CHOICES),
      limitFields: isOpenai ? own : ['max_tokens', ...given],
      changes: {
        max_tokens: undefined,
        max_completion_tokens: undefined,
        ...(body.stream === true && { stream_options }),
      },
    };
  },
  storedBy: ({ choices }, usage) =>
    objectsOf(choices).map(({ message }) => [textOf(objectOf(objectOf(message).audio).id), usage?.outputTokens]),
};

export const embeddings: Dialect = {
  path: '/embeddings',
  fields: words('model input dimensions encoding_format user'),
  usageOf: ({ usage }) =>
    openaiUsage({ usage: { completion_tokens: 0, ...objectOf(usage) } }, 'prompt_tokens', 'completion_tokens'),
  plan: () => ({ maxOutputTokens: 0, limitFields: [] }),
};
