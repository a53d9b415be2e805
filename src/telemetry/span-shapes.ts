import { type Attributes, SpanKind } from '@opentelemetry/api';
import type { AuditEvent } from '../audit/event.ts';

/** What an event begins. It ends with the event of the same `pair`, unless it is over at once. */
export interface Beginning {
  name: string;
  kind?: SpanKind;
  attributes: Attributes;
  /** The tracer keeps it open for an event of the same `pair`. */
  lasts?: true;
  failure?: string;
}

export interface Ending {
  attributes: Attributes;
  /** For `error.type`: one of a few words. */
  failure?: string;
}

/** Details are the log's own JSON, and each attribute that is not a plain value is dropped by the SDK. */
// biome-ignore lint/suspicious/noExplicitAny: see above
type Details = Record<string, any>;
type Shapes<T> = Partial<Record<AuditEvent['type'], (details: Details, message: string) => T | undefined>>;

const decided = (decision: Details | undefined): Attributes => ({
  'stockade.policy': decision?.policy,
  'stockade.decision.verdict': decision?.verdict,
  'stockade.decision.rule': decision?.rule,
});

const gate = ({ decision, host, port, method, path, repeats }: Details): Beginning => ({
  name: `gate ${decision?.verdict ?? 'deny'}`,
  attributes: {
    ...decided(decision),
    'server.address': host,
    'server.port': port,
    'http.request.method': method,
    'url.path': path,
    'stockade.repeats': repeats,
  },
  failure: decision?.verdict === 'allow' || decision?.verdict === 'ask' ? undefined : 'denied',
});

const refusal =
  (name: string) =>
  ({ decision, code, tool, repeats }: Details): Beginning => ({
    name,
    attributes: { ...decided(decision), 'gen_ai.tool.name': tool, 'stockade.repeats': repeats },
    failure: code,
  });

/** The gateway's other routes list models or count tokens, and have no end on record. */
function operationOf(route: string): string | undefined {
  if (/\/(chat\/completions|responses|messages)$/.test(route)) return 'chat';
  return route.endsWith('/embeddings') ? 'embeddings' : undefined;
}

export const BEGINNINGS: Shapes<Beginning> = {
  'cell.start': ({ user }) => ({ name: 'cell', lasts: true, attributes: { 'process.owner': user } }),
  'command.start': ({ user, cwd, terminal }, message) => ({
    name: 'command',
    lasts: true,
    attributes: {
      'process.owner': user,
      'process.working_directory': cwd,
      'process.interactive': terminal,
      'process.command_line': message.slice(message.indexOf(': ') + 2),
    },
  }),
  'network.allow': gate,
  'network.deny': gate,
  'approval.request': ({ id }) => ({ name: 'approval', lasts: true, attributes: { 'stockade.approval.id': id } }),
  'model.call': ({ provider, model, route, session, stream, decision }) => {
    const operation = operationOf(route);
    if (!operation) return undefined;
    const attributes = {
      ...decided(decision),
      'gen_ai.operation.name': operation,
      'gen_ai.provider.name': provider,
      // The older name, which LangSmith reads.
      'gen_ai.system': provider,
      'gen_ai.request.model': model,
      'gen_ai.request.stream': stream,
      'gen_ai.conversation.id': session,
    };
    return { name: `${operation} ${model}`, kind: SpanKind.CLIENT, lasts: true, attributes };
  },
  'tool.call': ({ tool, call, session, decision }) => ({
    name: `execute_tool ${tool}`,
    lasts: true,
    attributes: {
      ...decided(decision),
      'gen_ai.operation.name': 'execute_tool',
      'gen_ai.tool.name': tool,
      'gen_ai.tool.call.id': call,
      'gen_ai.tool.type': 'extension',
      'gen_ai.conversation.id': session,
    },
  }),
  'model.deny': refusal('model deny'),
  'budget.deny': refusal('budget deny'),
  'tool.deny': refusal('tool deny'),
};

const byOutcome =
  (good: string) =>
  ({ outcome }: Details): Ending => ({ attributes: {}, failure: outcome === good ? undefined : outcome });

export const ENDINGS: Shapes<Ending> = {
  'cell.end': ({ language, error, interrupted }) => ({
    attributes: { 'stockade.cell.language': language },
    failure: error ? 'exception' : interrupted ? 'interrupted' : undefined,
  }),
  'command.end': ({ pid, code, signal, timedOut }) => ({
    attributes: { 'process.pid': pid, 'process.exit.code': code },
    failure: timedOut ? 'timeout' : signal ? 'signal' : code === 0 ? undefined : 'exit_code',
  }),
  'approval.allow': byOutcome('approved'),
  'approval.deny': byOutcome('approved'),
  'tool.end': byOutcome('complete'),
  'model.end': ({ outcome, status, usage, spend }) => ({
    attributes: {
      'http.response.status_code': status,
      'gen_ai.usage.input_tokens': usage?.inputTokens,
      'gen_ai.usage.output_tokens': usage?.outputTokens,
      'gen_ai.usage.cache_read.input_tokens': usage?.cacheReadTokens,
      'gen_ai.usage.cache_creation.input_tokens': usage?.cacheWriteTokens,
      'gen_ai.usage.reasoning.output_tokens': usage?.reasoningTokens,
      'stockade.spend.usd': spend?.usd,
    },
    failure: outcome === 'complete' ? undefined : status >= 400 ? String(status) : outcome,
  }),
};

export function sandboxAttributes({ template, tier, session, decision }: Details): Attributes {
  return {
    'stockade.template': template,
    'stockade.tier': tier,
    'stockade.policy': decision?.policy,
    'gen_ai.conversation.id': session,
  };
}

export function sandboxEnding({ reason }: Details): Ending {
  return {
    attributes: { 'stockade.end_reason': reason },
    failure: ['killed', 'lifetime'].includes(reason) ? undefined : reason,
  };
}
