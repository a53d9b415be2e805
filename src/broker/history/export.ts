import { sha256 } from '../../core/ids.ts';
import { isObject } from '../../core/json-shape.ts';
import type { Journal } from './journal.ts';
import type { Reference } from './parts.ts';
import { type ExchangeJson, MAX_LISTED, summaryOf } from './views.ts';

/** By field: its list begins with the first `items` of that exchange's or, with no `items`, it is the same. */
export type Repeats = Record<string, { exchange: number; items?: number }>;

interface Earlier {
  exchange: number;
  lists: Record<string, Reference[]>;
  /** The digests of its long strings. */
  prompts: Record<string, string>;
}

const LOOK_BACK = 16;
const MIN_PROMPT_LENGTH = 200;

function commonStart(a: Reference[], b: Reference[] = []): number {
  const at = a.findIndex((item, index) => item !== b[index]);
  return at === -1 ? a.length : at;
}

function withoutRepeatedItems(lists: Earlier['lists'], recent: Earlier[], repeats: Repeats): Earlier['lists'] {
  const fresh = Object.entries(lists).map(([field, own]) => {
    for (const { exchange, lists: earlier } of recent) {
      const items = commonStart(own, earlier[field]);
      if (items > (repeats[field]?.items ?? 0)) repeats[field] = { exchange, items };
    }
    return [field, own.slice(repeats[field]?.items)];
  });
  return Object.fromEntries(fresh);
}

function dropRepeatedPrompts(
  request: unknown,
  reply: unknown,
  recent: Earlier[],
  repeats: Repeats,
): Earlier['prompts'] {
  const prompts: Earlier['prompts'] = {};
  const places = [
    [request, 'system', 'system'],
    [request, 'instructions', 'instructions'],
    [reply, 'instructions', 'reply.instructions'],
  ] as const;
  for (const [holder, key, field] of places) {
    if (!isObject(holder) || typeof holder[key] !== 'string' || holder[key].length < MIN_PROMPT_LENGTH) continue;
    prompts[field] = sha256(JSON.stringify(holder[key]));
    const same = recent.find((earlier) => earlier.prompts[field] === prompts[field]);
    if (!same) continue;
    repeats[field] = { exchange: same.exchange };
    delete holder[key];
  }
  return prompts;
}

/** Every exchange, without the turns, tools and prompts that a recent one had too. */
export async function* exported(journal: Journal): AsyncGenerator<ExchangeJson & { repeats: Repeats }> {
  let recent: Earlier[] = [];
  for (let after = 0; ; after += MAX_LISTED) {
    const entries = await journal.entries(after, MAX_LISTED);
    for (const entry of entries) {
      const repeats: Repeats = {};
      const lists = await journal.itemsOf(entry);
      const { request, reply } = await journal.content(entry, { items: withoutRepeatedItems(lists, recent, repeats) });
      const prompts = dropRepeatedPrompts(request, reply, recent, repeats);
      yield { ...summaryOf(entry), repeats, request, reply };
      recent = [{ exchange: entry.number, lists, prompts }, ...recent.slice(0, LOOK_BACK - 1)];
    }
    if (entries.length < MAX_LISTED) return;
  }
}
