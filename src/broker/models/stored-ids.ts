import { clip } from '../../audit/event.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Store } from '../../store/store.ts';
import type { BrokerCall } from '../broker-call.ts';
import { isObject, type Json, objectOf, objectsOf, textOf } from './json.ts';
import { GRANTED_PARTS } from './vocabulary.ts';

/** As long as OpenAI keeps a response, and Anthropic a container. */
const KEPT_MS = 30 * 86_400_000;
const SWEEP_MS = 3_600_000;
const BATCH = 500;

/** An id, and the most input that it stands for, if that is known. */
export type Stored = [id: string, tokens: number | undefined];

/** Files and containers that a provider's own tools made. What the model wrote is not searched, as it can be told any id. */
export function madeByTools(reply: Json): Stored[] {
  const within = (value: unknown): unknown[] => {
    if (Array.isArray(value)) return value.flatMap(within);
    return isObject(value)
      ? [value.file_id, value.container_id, ...within(value.content), ...within(value.annotations)]
      : [];
  };
  const parts = objectsOf(reply.output ?? reply.content).filter(
    ({ type }) => type === 'message' || GRANTED_PARTS.get(textOf(type)) === 'code_execution',
  );
  return [objectOf(reply.container).id, ...within(parts)].map((id) => [textOf(id), undefined]);
}

/** Such an item means the same without its id. Any other, the provider would look up. */
function standsAlone({ type, role, content, call_id, encrypted_content }: Json): boolean {
  if (type === 'item_reference') return false;
  if (type === 'reasoning') return Boolean(encrypted_content) || objectsOf(content).length > 0;
  return Boolean(type ? (content ?? call_id ?? encrypted_content ?? type === 'additional_tools') : role && content);
}

/** One key serves many sessions, so the provider cannot tell whose a stored thing is. This can. */
export class StoredIds {
  readonly #store: Store;
  #sweptAtMs = 0;

  constructor(store: Store) {
    this.#store = store;
  }

  /**
   * Throws unless all that the request names is the session's. Gives the input that the provider will add for it, and
   * the request's items less any id that is only a client's own label.
   */
  async check(
    call: BrokerCall,
    provider: string,
    named: Map<string, string>,
    input: unknown,
  ): Promise<{ tokens: number; input: unknown }> {
    const labels = objectsOf(input).flatMap(({ id }) => (typeof id === 'string' ? id : []));
    const own = await this.#find(call, provider, [...new Set([...named.keys(), ...labels])]);
    const claim = (id: string, where: string): number => {
      const tokens = own.get(id);
      if (tokens !== undefined) return tokens;
      throw new StockadeError(
        'denied',
        `${where} names ${JSON.stringify(clip(id, 80))}, which this session did not get from "${provider}"`,
        {
          hint: 'Send the content itself.',
        },
      );
    };
    let tokens = 0;
    for (const [id, where] of named) tokens += claim(id, where);
    const checked = (item: unknown, index: number): unknown => {
      if (!isObject(item) || item.id == null) return item;
      const { id, ...rest } = item;
      if (standsAlone(item) && !own.has(id as string)) return rest;
      const stored = claim(textOf(id), `input[${index}].id`);
      if (!standsAlone(item)) tokens += stored;
      return item;
    };
    const items = Array.isArray(input) ? input.map(checked) : input;
    return { tokens, input: items };
  }

  async add({ project, session }: BrokerCall, provider: string, stored: Stored[]): Promise<void> {
    const now = Date.now();
    const rows = stored
      .filter(([id]) => id !== '')
      .map(([id, tokens]) => ({ project, session: session.id, provider, id, tokens: tokens ?? null, created_at: now }));
    const { db } = this.#store;
    for (let at = 0; at < rows.length; at += BATCH) {
      const insert = db.insertInto('provider_ids').values(rows.slice(at, at + BATCH));
      await insert.onConflict((conflict) => conflict.doNothing()).execute();
    }
    if (now - this.#sweptAtMs < SWEEP_MS) return;
    this.#sweptAtMs = now;
    await db
      .deleteFrom('provider_ids')
      .where('created_at', '<', now - KEPT_MS)
      .execute();
  }

  async #find({ project, session }: BrokerCall, provider: string, ids: string[]): Promise<Map<string, number>> {
    const found = new Map<string, number>();
    for (let at = 0; at < ids.length; at += BATCH) {
      const rows = await this.#store.db
        .selectFrom('provider_ids')
        .select(['id', 'tokens'])
        .where((where) => where.and({ project, session: session.id, provider }))
        .where('id', 'in', ids.slice(at, at + BATCH))
        .execute();
      for (const { id, tokens } of rows) found.set(id, tokens ?? Infinity);
    }
    return found;
  }
}
