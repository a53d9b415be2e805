import { atOnce } from '../sampling.ts';
import type { Box } from '../side.ts';
import type { Activity, Stockade } from '../stockade.ts';

/** How many sandboxes are taken at once to start a refill, or killed at once to start a tear-down. */
const BATCH = 5;

/** A state of the server in which samples are taken. */
export interface Condition {
  /** Brings it about, if it has lapsed. Says whether it holds now, with a warm slot to spare. */
  establish(): Promise<boolean>;
  /** Says whether the sample that has just ended counts. */
  lasted(activity: Activity): boolean;
}

export function idle(stockade: Stockade): Condition {
  return {
    async establish() {
      const { busy, ready } = await stockade.activity();
      if (busy || ready === 0) await stockade.settle();
      return true;
    },
    lasted: () => true,
  };
}

/** Nothing is killed meanwhile, so a slot that is neither ready nor a sandbox is booting. */
export function refilling(stockade: Stockade, spent: Box[]): Condition {
  const { poolSize } = stockade;
  return {
    async establish() {
      const { ready } = await stockade.activity();
      if (ready === poolSize) spent.push(...(await atOnce(BATCH, () => stockade.create())));
      if (ready === 0) await stockade.waitFor('half of the pool', (now) => now.ready >= poolSize / 2);
      // A pool that is short may be waiting for a lull, and samples taken then would be idle ones.
      const now = await stockade.waitFor('a slot to boot', ({ busy, ready }) => busy || ready === poolSize, 5);
      return now.ready < poolSize;
    },
    lasted: ({ ready }) => ready < poolSize,
  };
}

/** A slot with a new name means that a refill has begun, which is waited out. */
export function tearingDown(stockade: Stockade, spent: Box[]): Condition {
  let known = new Set<string>();
  return {
    async establish() {
      const { busy, ready, slots } = await stockade.activity();
      const mustSettle = ready === 0 || slots.some((slot) => !known.has(slot));
      if (busy && !mustSettle) return true;
      const lacking = Math.max(BATCH - spent.length, 0);
      spent.push(...(await atOnce(lacking, () => stockade.create())));
      if (mustSettle || lacking > 0) known = new Set((await stockade.settle()).slots);
      await Promise.all(spent.splice(0, BATCH).map((box) => box.destroy()));
      return (await stockade.activity()).busy;
    },
    lasted: () => true,
  };
}
