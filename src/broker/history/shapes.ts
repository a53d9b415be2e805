import { isObject } from '../../core/json-shape.ts';
import type { HistoryApi, Json } from './exchange.ts';

interface Shape {
  /** The field that holds the conversation. */
  turns: string;
  /** What a request that is continued keeps, unless it has its own. */
  standing: string[];
  /** The reply, as the turns that a client would send back. */
  echo(reply: Json): unknown[];
}

const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);

/** Of a chat completion's message, what a request may hold. The last two are of local servers. */
const CHAT_FIELDS = ['content', 'refusal', 'tool_calls', 'function_call', 'reasoning_content', 'reasoning'];

export const SHAPES: Record<HistoryApi, Shape> = {
  chat: {
    turns: 'messages',
    standing: ['tools'],
    echo({ choices }) {
      const [choice] = listOf(choices);
      const message = isObject(choice) && isObject(choice.message) ? choice.message : {};
      const fields = Object.entries(message).filter(
        ([name, value]) => CHAT_FIELDS.includes(name) && value !== null && !(Array.isArray(value) && !value.length),
      );
      return fields.length > 0 ? [{ role: 'assistant', content: null, ...Object.fromEntries(fields) }] : [];
    },
  },
  responses: {
    turns: 'input',
    standing: ['instructions', 'tools', 'previous_response_id'],
    echo: ({ output }) => listOf(output),
  },
  messages: {
    turns: 'messages',
    standing: ['system', 'tools'],
    echo: ({ content }) => (listOf(content).length > 0 ? [{ role: 'assistant', content }] : []),
  },
};

export function turnsOf(api: HistoryApi, request: Json): unknown[] {
  const turns = request[SHAPES[api].turns];
  return typeof turns === 'string' ? [{ role: 'user', content: turns }] : listOf(turns);
}

/** Anthropic takes four marks in a request, so those of earlier turns would add up to a refusal. */
function unmarked(value: unknown, depth = 0): unknown {
  if (!isObject(value) || depth > 3) return value;
  const { cache_control: _, ...rest } = value;
  return Array.isArray(rest.content)
    ? { ...rest, content: rest.content.map((block) => unmarked(block, depth + 1)) }
    : rest;
}

/** The conversation after an exchange, as a request that needs only the next turn. */
export function resumed(api: HistoryApi, request: Json, reply: unknown): Json {
  const { turns, standing, echo } = SHAPES[api];
  const kept = ['model', ...standing].filter((field) => request[field] !== undefined);
  return {
    ...Object.fromEntries(kept.map((field) => [field, request[field]])),
    [turns]: [...turnsOf(api, request).map((turn) => unmarked(turn)), ...(isObject(reply) ? echo(reply) : [])],
  };
}

function splitPrompt(turns: unknown[]): [prompt: unknown[], rest: unknown[]] {
  const at = turns.findIndex((turn) => !(isObject(turn) && (turn.role === 'system' || turn.role === 'developer')));
  return at === -1 ? [turns, []] : [turns.slice(0, at), turns.slice(at)];
}

/** A system prompt at the head of the new turns takes the place of the earlier one. */
export function continued(api: HistoryApi, earlier: Json, request: Json): Json {
  const [oldPrompt, oldTurns] = splitPrompt(turnsOf(api, earlier));
  const [newPrompt, newTurns] = splitPrompt(turnsOf(api, request));
  const prompt = newPrompt.length > 0 ? newPrompt : oldPrompt;
  return { ...earlier, ...request, [SHAPES[api].turns]: [...prompt, ...oldTurns, ...newTurns] };
}
