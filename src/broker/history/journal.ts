import { setImmediate as nextTurn } from 'node:timers/promises';
import { StockadeError } from '../../core/errors.ts';
import { isObject } from '../../core/json-shape.ts';
import { MiB } from '../../core/units.ts';
import { decrypt, encrypt } from '../../secrets/cipher.ts';
import type { Store } from '../../store/store.ts';
import type { Shelf, Shelves } from '../shelves.ts';
import type { Exchange, Json } from './exchange.ts';
import {
  childrenOf,
  isId,
  isPart,
  itemsOf,
  jsonOf,
  type Part,
  PartMaker,
  type Reference,
  referenceTo,
} from './parts.ts';
import type { RecentParts } from './recent-parts.ts';

/** An exchange as it is stored. */
export interface Entry extends Omit<Exchange, 'request' | 'reply' | 'startedAt'> {
  number: number;
  conversation: string;
  sandbox: string;
  startedAtMs: number;
  endedAtMs: number;
  /** Of the request and the reply, written out. */
  bytes: number;
  /** The request's fields, but for its lists. */
  fields: Reference;
  lists: Record<string, Reference>;
  reply?: Reference;
}

export type Circumstances = Pick<Entry, 'conversation' | 'sandbox' | 'endedAtMs'>;

/** Is told of memory before it is taken, and may throw. */
export type Hold = (bytes: number) => void;

const LIST_FIELDS = ['messages', 'input', 'system', 'tools'];
/** A reply of the responses API repeats the request's tools. They are kept as one more list. */
const REPLY_TOOLS = 'reply.tools';
export const MAX_LIST_ITEMS = 50_000;

const ROWS_AT_ONCE = 256;
/** So many share one prepared statement. More would cost too many round trips. */
const FEW_ROWS = 8;
/** About what SQLite adds to a row, with its keys and their index. */
const ROW_BYTES = 100;
const MAX_REMEMBERED_CHARACTERS = 64 * MiB;

/** A parsed value takes about this much memory, however short its text. */
const VALUE_BYTES = 64;

function mostValuesIn(json: string): number {
  let count = 0;
  for (const mark of ',{[') for (let at = json.indexOf(mark); at !== -1; at = json.indexOf(mark, at + 1)) count++;
  return count;
}

function* batchesOf<T>(items: T[]): Generator<T[]> {
  for (let at = 0; at < items.length; at += ROWS_AT_ONCE) yield items.slice(at, at + ROWS_AT_ONCE);
}

/** To a power of four, since each length is another prepared statement. */
const padded = (ids: string[]): string[] =>
  Array.from({ length: 4 ** Math.ceil(Math.log2(ids.length) / 2) }, (_, index) => ids[index] ?? '');

/** One session's exchanges. It remembers what it has read, so make one for each piece of work. */
export class Journal {
  readonly #store: Store;
  readonly #recent: RecentParts;
  readonly #shelf: Shelf;
  readonly #key: string;
  readonly #maker: PartMaker;
  readonly #texts = new Map<string, string>();
  #characters = 0;

  constructor(store: Store, recent: RecentParts, shelf: Shelf, key: string) {
    this.#store = store;
    this.#recent = recent;
    this.#shelf = shelf;
    this.#key = key;
    this.#maker = new PartMaker(key);
  }

  /** Gives the bytes that it took. Call it in the owner's turn. */
  async append(shelves: Shelves, exchange: Exchange, circumstances: Circumstances): Promise<number> {
    const { request, reply, startedAt = circumstances.endedAtMs, ...facts } = exchange;
    const { id: shelf, bytes: before, count } = this.#shelf;
    const isList = ([field, value]: [string, unknown]): boolean =>
      LIST_FIELDS.includes(field) && Array.isArray(value) && value.length <= MAX_LIST_ITEMS;
    const all = Object.entries(request);
    const echoed = isObject(reply) && isList(['tools', reply.tools]) ? { ...reply, tools: null } : undefined;
    const split = [...all.filter(isList), ...(echoed ? [[REPLY_TOOLS, (reply as Json).tools] as const] : [])];
    const lists = split.map(([field, items]) => [field, this.#maker.list(items as unknown[])] as const);
    const fields = this.#maker.value(Object.fromEntries(all.filter((field) => !isList(field))));
    const replied = reply === undefined ? [] : [this.#maker.value(echoed ?? reply)];
    const entry: Entry = {
      ...{ ...facts, ...circumstances, number: count + 1, startedAtMs: startedAt, bytes: this.#maker.characters },
      fields: referenceTo(fields),
      lists: Object.fromEntries(lists.map(([field, { id }]) => [field, id])),
      reply: replied.map(referenceTo)[0],
    };
    const last = {
      ...{ shelf, number: entry.number, sealed: encrypt(this.#key, JSON.stringify(entry), String(entry.number)) },
      conversation: entry.outcome === 'complete' ? this.#maker.digest(entry.conversation) : null,
    };
    // Lowest first, so that whatever is stored has all its parts, wherever a crash falls.
    const missing = await this.#missing([fields, ...replied, ...lists.map(([, list]) => list)].filter(isPart));
    const batches = [...batchesOf(missing.sort((a, b) => a.height - b.height))];
    do {
      const rows = (batches.shift() ?? []).map(({ id, text }) => ({ shelf, id, sealed: encrypt(this.#key, text, id) }));
      const ends = batches.length === 0 ? [last] : [];
      const bytes = [...rows, ...ends].reduce((sum, { sealed }) => sum + sealed.length + ROW_BYTES, 0);
      await shelves.change(this.#shelf, { bytes, count: ends.length }, async (tx) => {
        for (const some of rows.length > FEW_ROWS ? [rows] : rows)
          await tx.insertInto('history_parts').values(some).execute();
        for (const row of ends) await tx.insertInto('history_exchanges').values(row).execute();
      });
      if (batches.length > 0) await nextTurn();
    } while (batches.length > 0);
    return this.#shelf.bytes - before;
  }

  async entries(after: number, limit: number): Promise<Entry[]> {
    const rows = await this.#exchanges().where('number', '>', after).orderBy('number').limit(limit).execute();
    return rows.map((row) => this.#entryOf(row));
  }

  async entry(number: number): Promise<Entry | undefined> {
    const row = await this.#exchanges().where('number', '=', number).executeTakeFirst();
    return row && this.#entryOf(row);
  }

  /** The last one that is complete. */
  async latest(conversation: string): Promise<Entry | undefined> {
    const own = this.#exchanges().where('conversation', '=', this.#maker.digest(conversation));
    const row = await own.orderBy('number', 'desc').limit(1).executeTakeFirst();
    return row && this.#entryOf(row);
  }

  /** The last complete exchange of each, newest first. */
  async conversations(limit: number): Promise<Entry[]> {
    const latest = this.#store.db
      .selectFrom('history_exchanges')
      .select(({ fn }) => fn.max('number').as('number'))
      .where('shelf', '=', this.#shelf.id)
      .where('conversation', 'is not', null)
      .groupBy('conversation');
    const rows = await this.#exchanges().where('number', 'in', latest).orderBy('number', 'desc').limit(limit).execute();
    return rows.map((row) => this.#entryOf(row));
  }

  /** The references of the items of each of its lists. */
  async itemsOf(entry: Entry): Promise<Record<string, Reference[]>> {
    if (this.#characters > MAX_REMEMBERED_CHARACTERS) {
      this.#texts.clear();
      this.#characters = 0;
    }
    await this.#load([entry.fields, entry.reply ?? '', ...Object.values(entry.lists)]);
    return Object.fromEntries(Object.entries(entry.lists).map(([field, id]) => [field, itemsOf(id, this.#textOf)]));
  }

  /** `items` is what `itemsOf` last gave, or a part of that. */
  async content(
    entry: Entry,
    { items, hold }: { items?: Record<string, Reference[]>; hold?: Hold },
  ): Promise<{ request: Json; reply?: unknown }> {
    const parse = (reference: Reference): unknown => {
      const json = jsonOf(reference, this.#textOf);
      hold?.(mostValuesIn(json) * VALUE_BYTES);
      return JSON.parse(json);
    };
    hold?.(entry.bytes);
    const lists = Object.entries(items ?? (await this.itemsOf(entry))).map(([field, own]) => [field, own.map(parse)]);
    const { [REPLY_TOOLS]: tools, ...ofRequest } = Object.fromEntries(lists);
    const reply = entry.reply === undefined ? undefined : parse(entry.reply);
    return {
      request: { ...(parse(entry.fields) as Json), ...ofRequest },
      reply: tools ? { ...(reply as Json), tools } : reply,
    };
  }

  readonly #textOf = (id: string): string => {
    const text = this.#texts.get(id);
    if (text === undefined) throw new StockadeError('not_found', 'The history was deleted while it was read');
    return text;
  };

  async #load(references: Reference[]): Promise<void> {
    const unread = (ids: string[]): string[] => [...new Set(ids)].filter((id) => !this.#texts.has(id));
    for (let level = unread(references.filter(isId)); level.length > 0; ) {
      const next: string[] = [];
      const take = (id: string, text: string | undefined): boolean => {
        if (text === undefined) return false;
        this.#texts.set(id, text);
        this.#characters += text.length + ROW_BYTES;
        next.push(...childrenOf(id, text));
        return true;
      };
      for (const ids of batchesOf(level.filter((id) => !take(id, this.#recent.get(this.#shelf.id + id))))) {
        for (const { id, sealed } of await this.#parts(ids).select(['id', 'sealed']).execute()) {
          const text = this.#open(sealed, id);
          this.#recent.set(this.#shelf.id + id, text);
          take(id, text);
        }
        if (ids.length === ROWS_AT_ONCE) await nextTurn();
      }
      level = unread(next);
    }
  }

  /** It looks no further down than a part that is stored. */
  async #missing(roots: Part[]): Promise<(Part & { text: string })[]> {
    const seen = new Set<string>();
    const missing: (Part & { text: string })[] = [];
    for (let level = roots; level.length > 0; ) {
      const next: Part[] = [];
      for (const parts of batchesOf(level.filter(({ id }) => !seen.has(id) && seen.add(id)))) {
        const rows = await this.#parts(parts.map(({ id }) => id))
          .select('id')
          .execute();
        const stored = new Set(rows.map(({ id }) => id));
        for (const part of parts.filter(({ id }) => !stored.has(id))) {
          const { text, children } = part.open();
          missing.push({ ...part, text });
          next.push(...children);
        }
        if (parts.length === ROWS_AT_ONCE) await nextTurn();
      }
      level = next;
    }
    return missing;
  }

  #parts(ids: string[]) {
    return this.#store.db
      .selectFrom('history_parts')
      .where('shelf', '=', this.#shelf.id)
      .where('id', 'in', padded(ids));
  }

  #exchanges() {
    return this.#store.db
      .selectFrom('history_exchanges')
      .select(['number', 'sealed'])
      .where('shelf', '=', this.#shelf.id);
  }

  #entryOf({ number, sealed }: { number: number; sealed: string }): Entry {
    return JSON.parse(this.#open(sealed, String(number)));
  }

  #open(sealed: string, context: string): string {
    const text = decrypt(this.#key, sealed, context);
    if (text !== undefined) return text;
    throw new StockadeError('internal', `The history of the session ${this.#shelf.session} is damaged`);
  }
}
