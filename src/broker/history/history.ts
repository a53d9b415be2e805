import { setImmediate as nextTurn } from 'node:timers/promises';
import { clip } from '../../audit/event.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import type { BrokerCall } from '../broker-call.ts';
import { Room, type RoomParts } from '../room.ts';
import { keyOfOwner, type Owner, ownerOf, Shelves, type ShelvesParts } from '../shelves.ts';
import type { Exchange, HistoryApi, Json } from './exchange.ts';
import { conversationOf, MAIN_CONVERSATION, startOf } from './headers.ts';
import { type Entry, type Hold, type Journal, MAX_LIST_ITEMS } from './journal.ts';
import { Journals } from './journals.ts';
import { continued, resumed, turnsOf } from './shapes.ts';

type HistoryParts = ShelvesParts & RoomParts & { secrets: Secrets };

/** As much as a provider takes in one request. */
const MAX_SUPPLIED_BYTES = 32 * MiB;
/** A few bytes from a guest make the server read a whole conversation, and hold it. */
const MAX_HELD_BYTES = 128 * MiB;
/** A call that is cut by its sandbox's end is recorded a moment later, and must not bring back what was deleted. */
const LATE_RECORDS_MS = 60_000;

/** What sessions have said to models, and heard. */
export class History {
  readonly shelves: Shelves;
  readonly #parts: HistoryParts;
  readonly #journals: Journals;
  readonly #room: Room;
  readonly #held = new WeakMap<Sandbox, number>();
  readonly #conversations = new WeakMap<BrokerCall, string>();
  readonly #justRemoved = new Set<string>();

  constructor(parts: HistoryParts) {
    this.#parts = parts;
    this.shelves = new Shelves(parts, 'history_shelves');
    this.#journals = new Journals(parts.store, parts.secrets, this.shelves);
    this.#room = new Room(parts);
  }

  recover(): Promise<void> {
    return this.#journals.recover();
  }

  /** Refuses a call that could not be recorded, and supplies the earlier turns of one that asks for them. */
  async expand(call: BrokerCall, api: HistoryApi, body: Json): Promise<Json> {
    const owner = ownerOf(call);
    const named = conversationOf(call.request.headers);
    const start = startOf(call.request.headers);
    if (named) this.#conversations.set(call, named);
    await this.#requireRoom(owner);
    if (start === undefined) return body;
    const journal = await this.journalOf(owner);
    const entry = await (start === 'latest' ? journal?.latest(named ?? MAIN_CONVERSATION) : journal?.entry(start));
    if (!journal || !entry) {
      if (start === 'latest') return body;
      throw noExchange(start);
    }
    requireContinuable(entry, api, body);
    this.#conversations.set(call, named ?? entry.conversation);
    const { request, reply } = await journal.content(entry, { hold: this.holdFor(call) });
    const whole = continued(api, resumed(api, request, reply), body);
    if (turnsOf(api, whole).length > MAX_LIST_ITEMS) throw tooLong(`${MAX_LIST_ITEMS} turns`);
    return whole;
  }

  /** It returns at once. Whatever reads this history afterwards waits until the exchange is stored. */
  record(call: BrokerCall, exchange: Exchange): void {
    const owner = ownerOf(call);
    const conversation = this.#conversations.get(call) ?? MAIN_CONVERSATION;
    const circumstances = { conversation, sandbox: call.sandbox.record.id, endedAtMs: Date.now() };
    const bounded = {
      ...exchange,
      model: clip(exchange.model, 200),
      error: exchange.error && clip(exchange.error, 2000),
    };
    const append = async (): Promise<void> => {
      // The reply leaves first.
      await nextTurn();
      if (call.sandbox.gone && this.#justRemoved.has(keyOfOwner(owner))) return;
      const journal = await this.#journals.open(owner, call.policy.name);
      this.#room.isDue(owner.project, await journal.append(this.shelves, bounded, circumstances));
    };
    this.shelves
      .inTurn(owner, append)
      .catch((error) => this.#parts.log(`an exchange of the session ${owner.session} was not recorded`, error));
  }

  /** With all that has been recorded so far. */
  journalOf(owner: Owner): Promise<Journal | undefined> {
    return this.shelves.inTurn(owner, () => this.#journals.find(owner));
  }

  /** Counts what is read for a guest, until its call is over. */
  holdFor({ sandbox, response, signal }: BrokerCall): Hold {
    let own = 0;
    const add = (bytes: number): void => {
      own += bytes;
      this.#held.set(sandbox, (this.#held.get(sandbox) ?? 0) + bytes);
    };
    response.once('close', () => add(-own));
    return (bytes) => {
      signal.throwIfAborted();
      if (own + bytes > MAX_HELD_BYTES) throw tooLong(`${formatBytes(MAX_HELD_BYTES)} in memory`);
      if ((this.#held.get(sandbox) ?? 0) + bytes <= MAX_HELD_BYTES) return add(bytes);
      throw new StockadeError('exhausted', 'Calls in flight hold too much history', { hint: 'Make fewer at once.' });
    };
  }

  /** `why` completes "… because". It is no failure if there is nothing. */
  remove(project: string, session: string, actor?: string, why = 'that was asked for'): Promise<void> {
    const owner = { project, session };
    return this.shelves.inTurn(owner, async () => {
      this.#justRemoved.add(keyOfOwner(owner));
      setTimeout(() => this.#justRemoved.delete(keyOfOwner(owner)), LATE_RECORDS_MS).unref();
      const shelf = this.shelves.find(owner);
      if (!shelf) return;
      const message = `Deleting the history of the session ${session} because ${why}`;
      const details = { session, exchanges: shelf.count, bytes: shelf.bytes };
      await this.#parts.audit.recordDurably({ type: 'history.delete', project, actor, message, details });
      await this.#journals.erase(shelf);
    });
  }

  async #requireRoom(owner: Owner): Promise<void> {
    const { maxBytes } = this.#parts.config.current.history;
    // Waiting for what is being recorded also keeps a guest from queueing records faster than they are stored.
    const bytes = await this.shelves.inTurn(owner, async () => this.shelves.find(owner)?.bytes ?? 0);
    if (bytes >= maxBytes) {
      throw new StockadeError('denied', `This session's history has reached ${formatBytes(maxBytes)}, the limit`, {
        hint: `An operator can raise history.maxSize, or run "stockade history rm ${owner.session}".`,
      });
    }
    if (this.#room.isDue(owner.project)) await this.#room.require(owner.project, 0, 0);
  }
}

export function noExchange(number: number): StockadeError {
  return new StockadeError('not_found', `This session has no exchange ${number}`);
}

function tooLong(limit: string): StockadeError {
  return new StockadeError('too_large', `The conversation is past ${limit}, the most that the broker supplies`, {
    hint: 'Send a shorter one whole, with no Stockade-History header.',
  });
}

function requireContinuable({ number, api, outcome, bytes }: Entry, wanted: HistoryApi, body: Json): void {
  const refuse = (message: string, hint: string): never => {
    throw new StockadeError('invalid_argument', message, { hint });
  };
  if (api !== wanted)
    refuse(
      `Exchange ${number} used the ${api} API, not ${wanted}`,
      'Name another conversation in Stockade-Conversation.',
    );
  if (outcome !== 'complete')
    refuse(`Exchange ${number} is not complete`, 'Continue from one that is, or from "latest".');
  if (body.previous_response_id || body.conversation)
    refuse('The request asks both the broker and the provider for its earlier turns', 'Leave out Stockade-History.');
  if (bytes > MAX_SUPPLIED_BYTES) throw tooLong(formatBytes(MAX_SUPPLIED_BYTES));
}
