import { StockadeError } from '../core/errors.ts';
import type { Stored } from '../core/image.ts';
import type { FleetParts } from './parts.ts';
import type { Seat } from './seat.ts';

/** The stored files of all workers. */
export class Stock {
  readonly #parts: FleetParts;

  constructor(parts: FleetParts) {
    this.#parts = parts;
  }

  holdersOf(id: string): Seat[] {
    return this.#parts.roster.all().filter((seat) => seat.has(id));
  }

  /** Where a sandbox has it open, since any other copy is older. */
  sourceOf(id: string): Seat {
    const holders = this.holdersOf(id);
    const seat = this.#parts.placements.claiming(id)[0]?.seat ?? holders.find(({ isReady }) => isReady) ?? holders[0];
    if (seat) return seat;
    throw new StockadeError('not_found', 'No connected worker has the files');
  }

  /** Each once. Workers that are away, or fall away meanwhile, are left out. */
  async list(only: string[] | null): Promise<Stored[]> {
    const unknown = new Set(only?.filter((id) => this.holdersOf(id).length === 0));
    const ask = async (seat: Seat): Promise<Stored[]> => {
      const named = only?.filter((id) => seat.stored.has(id) || unknown.has(id)) ?? null;
      if (named?.length === 0) return [];
      const listed = await (await seat.reach()).stored(named);
      // The sizes count against quotas, so it speaks only of what it was asked about.
      const asked = named && new Set(named);
      return listed.filter(({ id }) => asked?.has(id) ?? true);
    };
    const answers = await Promise.allSettled(this.#parts.roster.ready().map(ask));
    const all = answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
    return [...new Map(all.map((item) => [item.id, item])).values()];
  }

  /** A worker that is away deletes it when it is back. */
  async remove(id: string): Promise<void> {
    const { roster } = this.#parts;
    const holders = roster.all().filter(({ stored }) => stored.has(id));
    const removeFrom = async (seat: Seat): Promise<void> => {
      const wasThere = seat.stored.delete(id);
      const later = (): void => void (wasThere && seat.doomed.add(id));
      if (!seat.told) return later();
      const removal = seat.told
        .remove(id)
        .catch((error) => (error.code === 'unavailable' ? later() : Promise.reject(error)));
      if (seat.isReady) await removal;
      else removal.catch(() => {});
    };
    await Promise.all((holders.length > 0 ? holders : roster.ready()).map(removeFrom));
  }
}
