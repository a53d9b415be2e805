import { MiB } from '../../core/units.ts';
import type { Store } from '../../store/store.ts';
import type { Reading } from '../../worker/seam.ts';
import { type Books, dayOf, type Entry } from './books.ts';

/** The last reading that was charged. */
interface Mark extends Reading {
  cpuMs: number;
  boot: string;
}

const DAY_MS = 86_400_000;

const keyOf = ({ id, epoch }: Reading): string => `${id}.${epoch}`;

/** The time from one reading to a moment, by day. Processor time is shared in proportion, and none is lost to rounding. */
export function chargesBetween(from: Omit<Mark, 'boot'>, toMs: number, cpuMs: number): NonNullable<Entry['charges']> {
  const { project, session, atMs, state, memoryBytes } = from;
  const cpuUs = Math.max(Math.round(cpuMs * 1000) - Math.round(from.cpuMs * 1000), 0);
  const spanMs = state === 'running' ? Math.max(toMs - atMs, 0) : 0;
  if (spanMs === 0) return cpuUs > 0 ? [{ project, session, day: dayOf(toMs), model: '', cpu_us: cpuUs }] : [];
  const cpuUsBy = (ms: number): number => Math.round(cpuUs * ((ms - atMs) / spanMs));
  const charges = [];
  for (let start = atMs; start < toMs; ) {
    const end = Math.min((Math.floor(start / DAY_MS) + 1) * DAY_MS, toMs);
    charges.push({
      project,
      session,
      day: dayOf(start),
      model: '',
      cpu_us: cpuUsBy(end) - cpuUsBy(start),
      running_ms: end - start,
      memory_mib_ms: Math.round(memoryBytes / MiB) * (end - start),
    });
    start = end;
  }
  return charges;
}

/** Charges each sandbox for the time between its readings. A charge and its mark are one commit, so none is made twice. */
export class SandboxTime {
  readonly #books: Books;
  readonly #boot: string;
  readonly #marks = new Map<string, Mark>();
  /** The marks that the last server left and no worker has claimed, each with the latest that its sandbox can have run to. */
  readonly #inherited = new Map<string, number>();

  private constructor(books: Books, boot: string) {
    this.#books = books;
    this.#boot = boot;
  }

  /** Call it before the worker takes sandboxes back. */
  static async open({ db }: Store, books: Books, boot: string): Promise<SandboxTime> {
    const time = new SandboxTime(books, boot);
    const stored = await db.selectFrom('sandboxes').select(['id', 'deadline_at']).execute();
    const deadlines = new Map(stored.map(({ id, deadline_at }) => [id, deadline_at]));
    for (const row of await db.selectFrom('meter_marks').selectAll().execute()) {
      const mark: Mark = JSON.parse(row.mark);
      time.#marks.set(row.id, mark);
      // When the host went down is not known, nor when a sandbox with no row was killed.
      time.#inherited.set(row.id, (mark.boot === boot && deadlines.get(mark.id)) || mark.atMs);
    }
    return time;
  }

  /** `startedAtMs` is for one that is known to have started earlier, in case its first reading was lost. */
  take(reading: Reading, startedAtMs?: number): void {
    const id = keyOf(reading);
    const unmarked =
      startedAtMs === undefined ? undefined : Object.assign({}, reading, { atMs: startedAtMs, cpuMs: 0 });
    const last = this.#marks.get(id) ?? unmarked;
    const mark = Object.assign({}, reading, { cpuMs: reading.cpuMs ?? last?.cpuMs ?? 0, boot: this.#boot });
    const toMs = Math.min(reading.atMs, this.#inherited.get(id) ?? Infinity);
    const hasEnded = reading.state === 'ended';
    this.#inherited.delete(id);
    if (hasEnded) this.#marks.delete(id);
    else this.#marks.set(id, mark);
    this.#books.enterLazily({
      charges: last && chargesBetween(last, toMs, mark.cpuMs),
      meter: { id, mark: hasEnded ? undefined : JSON.stringify(mark) },
    });
  }

  /** Those that the worker did not take back ended while no server ran, unless their worker may yet come. */
  endUnclaimed(isAwaited: (reading: Reading) => boolean = () => false): void {
    for (const id of this.#inherited.keys()) {
      const mark = this.#marks.get(id) as Mark;
      if (!isAwaited(mark)) this.take({ ...mark, atMs: Date.now(), state: 'ended' });
    }
  }
}
