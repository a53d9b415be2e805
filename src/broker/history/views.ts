import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { HISTORY_APIS, OUTCOMES } from './exchange.ts';
import type { Entry, Hold, Journal } from './journal.ts';
import { resumed } from './shapes.ts';

export const MAX_LISTED = 1000;

const json = z.record(z.string(), z.unknown());

export const pageQuery = z.strictObject({
  after: z.coerce.number().int().min(0).default(0),
  limit: z.coerce.number().int().min(1).max(MAX_LISTED).default(MAX_LISTED),
});

export const summarySchema = z.object({
  id: z.int(),
  conversation: z.string(),
  api: z.enum(HISTORY_APIS),
  model: z.string(),
  outcome: z.enum(OUTCOMES),
  status: z.int().optional(),
  error: z.string().optional(),
  usage: z.unknown().optional(),
  sandbox: z.string(),
  startedAt: z.iso.datetime(),
  endedAt: z.iso.datetime(),
});

export const exchangeSchema = summarySchema.extend({ request: json, reply: z.unknown().optional() });

export type Summary = z.infer<typeof summarySchema>;
export type ExchangeJson = z.infer<typeof exchangeSchema>;

export function summaryOf(entry: Entry): Summary {
  const { number: id, conversation, api, model, outcome, status, error, usage, sandbox } = entry;
  const [startedAt, endedAt] = [new Date(entry.startedAtMs).toISOString(), new Date(entry.endedAtMs).toISOString()];
  return { id, conversation, api, model, outcome, status, error, usage, sandbox, startedAt, endedAt };
}

export async function exchangeOf(journal: Journal, entry: Entry, hold?: Hold): Promise<ExchangeJson> {
  return { ...summaryOf(entry), ...(await journal.content(entry, { hold })) };
}

/** Its `request` holds the reply too, as the last turn. */
export async function conversationAfter(journal: Journal, entry: Entry, hold?: Hold): Promise<ExchangeJson> {
  const { request, reply } = await journal.content(entry, { hold });
  return { ...summaryOf(entry), request: resumed(entry.api, request, reply) };
}

export function noConversation(name: string): StockadeError {
  return new StockadeError(
    'not_found',
    `This session has no conversation "${name.slice(0, 64)}" with a complete exchange`,
  );
}
