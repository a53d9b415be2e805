import type { Projects } from '../../access/projects.ts';
import type { PricesSettings } from '../../config/prices-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { randomHex } from '../../core/ids.ts';
import type { Store } from '../../store/store.ts';
import type { BrokerCall } from '../broker-call.ts';
import { Account } from './account.ts';
import { type Amount, fromNano, minus, NOTHING, plus } from './amount.ts';
import { type Books, dayOf } from './books.ts';
import { type Charge, chargeFor } from './charge.ts';
import { type Estimate, estimate, modelName, requireSane } from './estimate.ts';
import { Allowance, type Journal } from './journal.ts';
import { type Accounts, hasRoomFor, type Limit, limitsOf } from './limits.ts';
import { PriceList, type Quote } from './price-list.ts';
import { sumUsage } from './report.ts';
import type { Reservation, Spend, Wanted } from './reservation.ts';
import { WaitingRoom } from './waiting-room.ts';

export interface LedgerParts {
  store: Store;
  books: Books;
  journal: Journal;
  projects: Pick<Projects, 'get'>;
  prices(): PricesSettings;
}

/** A session that has called lately. */
interface Tab {
  accounts: Promise<Accounts>;
  allowance: Allowance;
  /** Calls that wait or are in flight. */
  users: number;
  usedAtMs: number;
}

const IDLE_MS = 300_000;
const MAX_WAIT_MS = 120_000;

/** Keeps model calls within their budgets. Each check and its reservation are made in memory, in one turn of the event loop. */
export class Ledger {
  readonly #parts: LedgerParts;
  readonly #prices: PriceList;
  readonly #tabs = new Map<string, Tab>();
  readonly #projects = new Map<string, Promise<Account>>();
  readonly #waiting = new WaitingRoom(MAX_WAIT_MS);
  readonly #sweeper = setInterval(() => this.#closeTabs(Date.now() - IDLE_MS), IDLE_MS / 5).unref();

  constructor(parts: LedgerParts) {
    this.#parts = parts;
    this.#prices = new PriceList(parts.prices);
  }

  /** Resolves when the provider may hear of the call. It waits while only calls in flight are in the way. */
  async reserve(wanted: Wanted): Promise<Reservation> {
    const { call } = wanted;
    requireSane(wanted);
    const quote = await this.#prices.quote(wanted);
    const tab = this.#enter(call);
    const id = randomHex(24);
    let accounts: Accounts;
    let reserved: Estimate;
    try {
      accounts = await tab.accounts;
      const taken = await this.#waiting.until(call.project, call.signal, () => this.#take(wanted, quote, accounts));
      reserved = taken ?? tooBusy();
    } catch (error) {
      this.#leave(tab);
      throw error;
    }
    const key = { project: call.project, session: call.session.id, day: dayOf(Date.now()), model: modelName(wanted) };
    let spend: Spend | undefined;
    const close = (charge?: Charge): Spend => {
      if (spend) return spend;
      const amount = charge?.amount ?? NOTHING;
      spend = spendFrom(amount);
      for (const account of [accounts.session, accounts.project]) {
        account.held = minus(account.held, reserved.amount);
        account.charge(key.day, amount);
      }
      this.#parts.books.enter({ charges: charge && [{ ...key, ...charge.figures }], closes: [id] });
      this.#leave(tab);
      this.#waiting.wake(call.project);
      return spend;
    };
    try {
      await this.#parts.journal.open(id, key, tab.allowance, reserved);
      call.signal.throwIfAborted();
    } catch (error) {
      close();
      throw error;
    }
    return {
      maxOutputTokens: reserved.maxOutputTokens,
      settle: (usage, begun) => close(chargeFor(usage, begun, wanted, quote, reserved)),
      cancel: () => void close(),
    };
  }

  /** What the caller's session has spent, and each budget that it is under. */
  async standing(call: BrokerCall): Promise<{ spent: Spend; limits: Limit[] }> {
    const tab = this.#enter(call);
    const accounts = await tab.accounts.finally(() => this.#leave(tab));
    return { spent: spendFrom(accounts.session.spent('total', '')), limits: this.#limits(call, accounts) };
  }

  /** Without the calls in flight. */
  async spendOf(project: string, session: string): Promise<Spend & { calls: number }> {
    await this.#parts.books.flush();
    const [sums] = await sumUsage(this.#parts.store, { project, session, by: [] });
    if (!sums) return { usd: 0, tokens: 0, calls: 0 };
    return { usd: fromNano(sums.nano_usd), tokens: sums.input_tokens + sums.output_tokens, calls: sums.calls };
  }

  /** In the present period of its budget. */
  async spendOfProject(project: string): Promise<Spend> {
    const { budgetPeriod } = this.#parts.projects.get(project);
    return spendFrom((await this.#accountOf(project)).spent(budgetPeriod, dayOf(Date.now())));
  }

  /** For a server that is stopping. A call that is still in flight has its own row. */
  close(): void {
    clearInterval(this.#sweeper);
    for (const { allowance } of this.#tabs.values()) this.#parts.journal.giveBack(allowance);
    this.#tabs.clear();
  }

  #limits(call: BrokerCall, accounts: Accounts): Limit[] {
    return limitsOf(call, this.#parts.projects.get(call.project), accounts);
  }

  #take(wanted: Wanted, quote: Quote, accounts: Accounts): Estimate | undefined {
    const limits = this.#limits(wanted.call, accounts);
    const most = estimate(wanted, quote, limits);
    if (!hasRoomFor(limits, most.amount)) return undefined;
    for (const account of [accounts.session, accounts.project]) account.held = plus(account.held, most.amount);
    return most;
  }

  #enter({ project, session }: BrokerCall): Tab {
    const key = `${project} ${session.id}`;
    let tab = this.#tabs.get(key);
    if (!tab) {
      const loaded = Promise.all([this.#load(project, session.id), this.#accountOf(project)]);
      const accounts = loaded.then(([session, project]) => ({ session, project }));
      accounts.catch(() => this.#tabs.delete(key));
      tab = { accounts, allowance: new Allowance(), users: 0, usedAtMs: 0 };
      this.#tabs.set(key, tab);
    }
    tab.users++;
    return tab;
  }

  #leave(tab: Tab): void {
    tab.users--;
    tab.usedAtMs = Date.now();
  }

  #accountOf(project: string): Promise<Account> {
    let account = this.#projects.get(project);
    if (!account) {
      account = this.#load(project, undefined);
      account.catch(() => this.#projects.delete(project));
      this.#projects.set(project, account);
    }
    return account;
  }

  async #load(project: string, session: string | undefined): Promise<Account> {
    await this.#parts.books.flush();
    const account = new Account();
    for (const sums of await sumUsage(this.#parts.store, { project, session, by: ['day'] })) {
      const amount = { usd: BigInt(sums.nano_usd), tokens: BigInt(sums.input_tokens + sums.output_tokens) };
      account.charge(sums.day as string, amount);
    }
    return account;
  }

  #closeTabs(idleSinceMs: number): void {
    for (const [key, { users, usedAtMs, allowance }] of this.#tabs) {
      if (users > 0 || usedAtMs > idleSinceMs) continue;
      this.#tabs.delete(key);
      this.#parts.journal.giveBack(allowance);
    }
  }
}

const spendFrom = ({ usd, tokens }: Amount): Spend => ({ usd: fromNano(usd), tokens: Number(tokens) });

function tooBusy(): never {
  throw new StockadeError('exhausted', 'What is left of the budget is reserved for calls that are still running', {
    hint: 'Try again when they have ended, or ask for less output in each.',
  });
}
