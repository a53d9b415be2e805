import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { HISTORY_APIS, OUTCOMES } from './exchange.ts';
import type { Entry, Hold, Journal } from './journal.ts';
import type { Reference } from './parts.ts';
import { resumed } from './shapes.ts';

export const MAX_LISTED = 1000;
/** How many exchanges an export looks back for one that the next repeats. */
const LOOK_BACK = 16;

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

/** By the field of a list: it begins with the first `items` of that list in that exchange. */
export type Repeats = Record<string, { exchange: number; items: number }>;

function commonStart(a: Reference[], b: Reference[] = []): number {
  const at = a.findIndex((item, index) => item !== b[index]);
  return at === -1 ? a.length : at;
}

/** Every exchange, without the start of each list that a recent one had too. */
export async function* exported(journal: Journal): AsyncGenerator<ExchangeJson & { repeats: Repeats }> {
  let recent: { exchange: number; lists: Record<string, Reference[]> }[] = [];
  for (let after = 0; ; after += MAX_LISTED) {
    const entries = await journal.entries(after, MAX_LISTED);
    for (const entry of entries) {
      const lists = await journal.itemsOf(entry);
      const repeats: Repeats = {};
      const fresh = Object.entries(lists).map(([field, own]) => {
        for (const { exchange, lists: earlier } of recent) {
          const items = commonStart(own, earlier[field]);
          if (items > (repeats[field]?.items ?? 0)) repeats[field] = { exchange, items };
        }
        return [field, own.slice(repeats[field]?.items)];
      });
      yield { ...summaryOf(entry), repeats, ...(await journal.content(entry, { items: Object.fromEntries(fresh) })) };
      recent = [{ exchange: entry.number, lists }, ...recent.slice(0, LOOK_BACK - 1)];
    }
    if (entries.length < MAX_LISTED) return;
  }
}
