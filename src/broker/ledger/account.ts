import type { BudgetPeriod } from '../../access/projects.ts';
import { type Amount, NOTHING, plus } from './amount.ts';

/** How much of a date names its period. */
const PREFIX_LENGTHS: Record<BudgetPeriod, number> = { day: 10, month: 7, total: 0 };

/** What a session or a project has spent, and what its calls in flight may yet. */
export class Account {
  held: Amount = NOTHING;
  readonly #spent = new Map<string, Amount>();

  charge(day: string, amount: Amount): void {
    for (const length of Object.values(PREFIX_LENGTHS)) {
      const period = day.slice(0, length);
      this.#spent.set(period, plus(this.#spent.get(period) ?? NOTHING, amount));
    }
  }

  spent(period: BudgetPeriod, today: string): Amount {
    return this.#spent.get(today.slice(0, PREFIX_LENGTHS[period])) ?? NOTHING;
  }
}
