import type { AuditLog } from '../../audit/audit-log.ts';
import type { McpServerSettings } from '../../config/tools-section.ts';
import { sha256 } from '../../core/ids.ts';
import { Semaphore } from '../../core/semaphore.ts';
import type { Store } from '../../store/store.ts';
import { type Offer, serverOf } from './tool.ts';

export interface Pin {
  json: string;
  /** It stays set if the server changes back. */
  hasChanged: boolean;
}

const MAX_ANNOUNCED = 10_000;

const digestsOf = (offers: Offer[]): Record<string, string> =>
  Object.fromEntries(offers.map(({ id, json }) => [id, sha256(json)]));

/** What each tool of an MCP server was when it was trusted. Every change is in the log, and then on disk, before it counts. */
export class Pins {
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #pins = new Map<string, Pin>();
  readonly #seen = new Set<string>();
  readonly #announced = new Set<string>();
  readonly #turns = new Semaphore(1);

  constructor(store: Store, audit: AuditLog) {
    this.#store = store;
    this.#audit = audit;
  }

  async load(): Promise<void> {
    const { db } = this.#store;
    for (const { name } of await db.selectFrom('tool_servers').select('name').execute()) this.#seen.add(name);
    for (const { id, definition, changed_at } of await db.selectFrom('tool_pins').selectAll().execute())
      this.#pins.set(id, { json: definition, hasChanged: changed_at !== null });
  }

  get(id: string): Pin | undefined {
    return this.#pins.get(id);
  }

  idsOf(server: string): string[] {
    return [...this.#pins.keys()].filter((id) => serverOf(id) === server);
  }

  stateOf({ id, json }: Offer): 'pinned' | 'changed' | 'new' {
    const pin = this.#pins.get(id);
    if (!pin) return 'new';
    return pin.json === json && !pin.hasChanged ? 'pinned' : 'changed';
  }

  /** Takes in a list that a server has just given, to anybody. */
  observe(server: McpServerSettings, offers: Offer[]): Promise<void> {
    return this.#turns.run(async () => {
      if (!this.#seen.has(server.name)) await this.#seeFirst(server, offers);
      await this.#withdraw(
        server.name,
        offers.filter((offer) => this.stateOf(offer) === 'changed' && !this.get(offer.id)?.hasChanged),
      );
      this.#announce(
        server.name,
        offers.filter(({ id }) => !this.#pins.has(id) && !this.#announced.has(id)),
      );
    });
  }

  accept(actor: string, subject: string, offers: Offer[]): Promise<void> {
    return this.#turns.run(async () => {
      const message = `Accepted ${offers.length === 1 ? offers[0]?.id : `${offers.length} tools of ${subject}`}`;
      await this.#audit.recordDurably({ type: 'tool.accept', actor, message, details: { tools: digestsOf(offers) } });
      await this.#write(offers);
    });
  }

  async #seeFirst({ name, firstSight }: McpServerSettings, offers: Offer[]): Promise<void> {
    const trusted = firstSight === 'pin' ? offers.filter(({ problem }) => !problem) : [];
    if (trusted.length > 0) {
      const message = `Pinned the ${trusted.length} tools of ${name} at first sight`;
      await this.#audit.recordDurably({ type: 'tool.accept', message, details: { tools: digestsOf(trusted) } });
    }
    await this.#write(trusted, name);
    this.#seen.add(name);
  }

  async #write(offers: Offer[], firstSeen?: string): Promise<void> {
    await this.#store.db.transaction().execute(async (tx) => {
      if (firstSeen)
        await tx.insertInto('tool_servers').values({ name: firstSeen, first_seen_at: Date.now() }).execute();
      for (const { id, json } of offers) {
        const pin = { definition: json, changed_at: null };
        await tx
          .insertInto('tool_pins')
          .values({ id, ...pin })
          .onConflict((conflict) => conflict.column('id').doUpdateSet(pin))
          .execute();
      }
    });
    await this.#store.sync();
    for (const { id, json } of offers) this.#pins.set(id, { json, hasChanged: false });
  }

  async #withdraw(server: string, offers: Offer[]): Promise<void> {
    if (offers.length === 0) return;
    await this.#audit.recordDurably(changeEvent(server, 'changed', offers));
    const ids = offers.map(({ id }) => id);
    await this.#store.db.updateTable('tool_pins').set({ changed_at: Date.now() }).where('id', 'in', ids).execute();
    await this.#store.sync();
    for (const id of ids) (this.get(id) as Pin).hasChanged = true;
  }

  /** A new tool has no pin, and so needs no row to stay withheld. */
  #announce(server: string, offers: Offer[]): void {
    if (offers.length === 0 || this.#announced.size >= MAX_ANNOUNCED) return;
    for (const { id } of offers) this.#announced.add(id);
    this.#audit.note(changeEvent(server, 'new', offers));
  }
}

function changeEvent(server: string, state: 'changed' | 'new', offers: Offer[]) {
  const what = `${offers.length} ${state} tool${offers.length === 1 ? '' : 's'}`;
  const message = `Withholding ${what} of ${server}. See: stockade tools show ${server}`;
  return { type: 'tool.change', message, details: { server, state, tools: digestsOf(offers) } } as const;
}
