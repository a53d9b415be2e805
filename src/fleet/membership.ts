import { setImmediate as nextTurn } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import { within } from '../core/time-limit.ts';
import type { Link, WorkerFacts } from '../link/link.ts';
import type { GateSettings } from '../policy/gate-settings.ts';
import type { Control, Worker } from '../worker/seam.ts';
import { type Custody, workerLost } from './custody.ts';
import type { FleetParts } from './parts.ts';
import { scopedControl } from './scoped-control.ts';
import { Seat } from './seat.ts';

export interface MemberEvent {
  name: string;
  change: 'joined' | 'lost' | 'leaving';
}

const LOOK_EVERY_MS = 200;
const MANY_SANDBOXES = 50;
const JOIN_PATIENCE_MS = 120_000;
/** A pod never comes back. Its row is kept a while for whoever wonders where it went. */
const FORGET_PODS_AFTER_MS = 3_600_000;

/** Lets workers in, renews their leases, and decides when one is lost. */
export class Membership {
  readonly observers: ((event: MemberEvent) => void)[] = [];
  /** Told of each that has answered a renewal. */
  onRenewed: (seat: Seat) => void = () => {};
  readonly #parts: FleetParts;
  readonly #custody: Custody;
  /** All workers come back at once after a take-over, and a leader that is busy for seconds loses its lock. */
  readonly #turnstile = new Semaphore(1);
  readonly #timers: NodeJS.Timeout[] = [];
  #gate: GateSettings | undefined;
  #state: 'new' | 'open' | 'closed' = 'new';
  #isRenewing = false;

  constructor(parts: FleetParts, custody: Custody) {
    this.#parts = parts;
    this.#custody = custody;
  }

  /** Call it once all sandboxes are known, since a worker that joins destroys all others. */
  open(): void {
    const { roster, timing } = this.#parts;
    this.#state = 'open';
    roster.inheritLeases();
    this.#timers.push(
      setInterval(() => this.#renewAll(), timing.renewEveryMs).unref(),
      setInterval(() => this.#look(), LOOK_EVERY_MS).unref(),
    );
    for (const seat of roster.all()) seat.changes.changed();
  }

  close(): void {
    this.#state = 'closed';
    for (const timer of this.#timers) clearInterval(timer);
    for (const seat of this.#parts.roster.all()) seat.hangUp();
  }

  join(facts: WorkerFacts, connect: (control: Control) => Link): void {
    const { roster, timing, log } = this.#parts;
    const seat = roster.find(facts.name) ?? roster.add(new Seat(facts, timing));
    seat.hangUp();
    const isAdmitted = (): boolean => seat.link === link && seat.stage !== 'none';
    const link: Link = connect(scopedControl(this.#parts, this.#custody, seat, isAdmitted));
    if (this.#state === 'closed') return void link.close();
    seat.link = link;
    const hangUp = (): void => void (seat.link === link && seat.hangUp());
    link.closed.then(hangUp, hangUp);
    within(timing.verdictMs + JOIN_PATIENCE_MS, 'Joining', this.#admit(seat, link)).catch((error) => {
      if (seat.link === link) log(`the worker ${seat.name} did not get in`, error);
      hangUp();
    });
  }

  /** Those that are away get them when they join. */
  async setGate(settings: GateSettings): Promise<void> {
    const { roster, timing } = this.#parts;
    this.#gate = settings;
    await Promise.all(
      roster.all().map(({ link, stage }) => {
        const sent = link && stage !== 'none' && link.worker.setGate(settings).catch(() => link.close());
        return sent && within(timing.patienceMs, 'It', sent).catch(() => {});
      }),
    );
  }

  /** Resolves when nothing runs on it any more. */
  async expel(seat: Seat): Promise<void> {
    seat.hangUp();
    const isClear = (): boolean => seat.placements.size === 0 && !seat.isUnheard;
    await seat.until(() => isClear() || seat.link, this.#parts.timing.verdictMs);
    if (seat.link || !isClear())
      throw new StockadeError('conflict', `The worker ${seat.name} has joined again`, { hint: 'Stop it first.' });
    await this.#parts.roster.remove(seat);
  }

  async #admit(seat: Seat, link: Link): Promise<void> {
    const { roster, audit } = this.#parts;
    const { facts, worker } = link;
    const isCurrent = (): boolean => seat.link === link;
    // The processes of its former boot may be running somewhere until their lease lapses.
    const isClear = (): boolean => facts.boot === seat.facts.boot || (seat.placements.size === 0 && !seat.isUnheard);
    const isStarting = (): boolean => [...seat.placements].some(({ phase }) => phase === 'starting');
    await seat.changes.until(() => !isCurrent() || (this.#state === 'open' && isClear() && !isStarting()));
    if (!isCurrent()) return;
    seat.facts = facts;
    seat.stage = 'joining';
    if (this.#gate) await worker.setGate(this.#gate);
    if (seat.placements.size > MANY_SANDBOXES) await this.#turnstile.run(nextTurn);
    if (isCurrent()) await this.#custody.reconcile(seat, worker, isCurrent);
    if (isCurrent()) await this.#takeStock(seat, worker);
    if (!isCurrent()) return;
    const ledAt = performance.now();
    await roster.enter(seat);
    if (!isCurrent()) return;
    seat.isLost = seat.isUnheard = false;
    await this.#renew(seat, link, ledAt);
    if (!isCurrent()) return;
    const details = { worker: seat.name, ...facts, sandboxes: seat.placements.size };
    audit.noteRepeatable(
      { type: 'worker.join', message: `The worker ${seat.name} has joined`, details },
      seat.name,
      20,
    );
    this.#tell(seat, 'joined');
    if (seat.load?.leaving) this.#tell(seat, 'leaving');
  }

  async #takeStock(seat: Seat, worker: Worker): Promise<void> {
    for (const id of seat.doomed) {
      await worker.remove(id).catch((error) => error.code === 'unavailable' && Promise.reject(error));
      seat.doomed.delete(id);
    }
    const stored = await worker.stored(null);
    seat.stored.clear();
    for (const { id } of stored) seat.stored.add(id);
  }

  async #renewAll(): Promise<void> {
    const { roster, log } = this.#parts;
    const due = roster.all().filter(({ stage, askedAt }) => stage === 'leased' && askedAt === undefined);
    if (this.#isRenewing || due.length === 0) return;
    const links = due.map(({ link }) => link as Link);
    const ledAt = performance.now();
    this.#isRenewing = true;
    try {
      await roster.touch(due);
    } catch (error) {
      return log('no lease was renewed, since the database did not answer', error);
    } finally {
      this.#isRenewing = false;
    }
    for (const [index, seat] of due.entries()) {
      const link = links[index] as Link;
      if (seat.link === link) this.#renew(seat, link, ledAt).catch(() => link.close());
    }
  }

  /** The lease counts from `ledAt`, after which we were still the leader, so none outlasts what the next leader waits. */
  async #renew(seat: Seat, link: Link, ledAt: number): Promise<void> {
    const endsAt = ledAt + this.#parts.timing.leaseMs;
    const leftMs = Math.floor(endsAt - performance.now());
    if (leftMs <= 0) throw new StockadeError('timeout', 'The database took longer than a lease to answer');
    seat.leaseEndsAt = Math.max(seat.leaseEndsAt, endsAt);
    seat.askedAt = performance.now();
    const load = await link.renew(leftMs);
    if (seat.link !== link) return;
    const beginsToLeave = seat.stage === 'leased' && load.leaving && !seat.load?.leaving;
    Object.assign(seat, { load, stage: 'leased', askedAt: undefined, claimedBytes: 0, seenAtMs: Date.now() });
    seat.changes.changed();
    this.onRenewed(seat);
    if (beginsToLeave) this.#tell(seat, 'leaving');
  }

  #look(): void {
    const { roster, placements, timing, log } = this.#parts;
    const now = performance.now();
    placements.tidy();
    for (const seat of roster.all()) {
      if (now - (seat.askedAt ?? now) > timing.leaseMs) seat.hangUp();
      if (seat.stage === 'leased') continue;
      // If it is we who have stalled, it gets the margin to dial again.
      const dueAt = Math.max(seat.leaseEndsAt, seat.absentSince) + timing.marginMs;
      // After a take-over, one with many sandboxes may be back and still waiting for us.
      const graceMs = seat.stage !== 'none' && seat.placements.size > MANY_SANDBOXES ? timing.leaseMs : 0;
      if (!seat.isLost && now > dueAt + graceMs) this.#lose(seat);
      const isOld = seat.facts.kind === 'pod' && Date.now() - seat.seenAtMs > FORGET_PODS_AFTER_MS;
      if (seat.isLost && !seat.link && isOld)
        roster.remove(seat).catch((error) => log(`the worker ${seat.name} was not forgotten`, error));
    }
  }

  #lose(seat: Seat): void {
    const { roster, audit, log } = this.#parts;
    const { name, placements } = seat;
    const sandboxes = placements.size;
    if (seat.stage !== 'none') {
      if (sandboxes === 0 && !seat.isUnheard) return;
      // A link that is being told to keep them must get no lease.
      seat.hangUp();
    }
    const wasKnown = seat.isUnheard || seat.load !== undefined;
    const hasLeft = seat.load?.leaving && sandboxes === 0;
    Object.assign(seat, { isLost: true, isUnheard: false, load: undefined });
    seat.stored.clear();
    roster.markLost(seat).catch((error) => log(`the loss of the worker ${name} was not stored`, error));
    const message = `The worker ${name} ${hasLeft ? 'has left' : `was lost, with ${sandboxes} of its sandboxes`}`;
    if (wasKnown) audit.note({ type: 'worker.lost', message, details: { worker: name, sandboxes } });
    this.#custody.writeOff([...placements], workerLost(name));
    seat.changes.changed();
    if (wasKnown) this.#tell(seat, 'lost');
  }

  #tell({ name }: Seat, change: MemberEvent['change']): void {
    for (const observer of this.observers) observer({ name, change });
  }
}
