import { readFileSync } from 'node:fs';
import type { UsageServices } from '../api/admin/usage-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { describe } from '../broker/ledger/amount.ts';
import { Books } from '../broker/ledger/books.ts';
import { budgetRoute } from '../broker/ledger/budget-route.ts';
import { Journal } from '../broker/ledger/journal.ts';
import { Ledger } from '../broker/ledger/ledger.ts';
import { sumUsage } from '../broker/ledger/report.ts';
import { SandboxTime } from '../broker/ledger/sandbox-time.ts';
import type { Reading } from '../worker/seam.ts';
import type { Feature } from './feature.ts';

/** It divides a day, so one reading falls at midnight. */
const READING_INTERVAL_MS = 60_000;
/** Each reading is a write, so a large cluster takes them less often. */
const MANY = { sandboxes: 10_000, intervalMs: 600_000 };

export async function composeLedger(core: CoreServices): Promise<Feature<UsageServices>> {
  const { store, log, projects, config, metrics, sandboxes } = core;
  const { cluster } = config.current;
  // A replica's boot says nothing of the database's, or of a worker's.
  const boot = cluster ? undefined : readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim();
  const books = new Books(store, log);
  const journal = new Journal(store, books, boot);
  const open = await journal.recover();
  const lostUsd = open.reduce((sum, { nano_usd }) => sum + BigInt(nano_usd), 0n);
  if (open.length > 0)
    log(
      `the last server left ${open.length} reservations open, and they are charged in full: ${describe(lostUsd, 'usd')}`,
    );
  const ledger = new Ledger({ store, books, journal, projects, prices: () => config.current.prices });
  core.broker.add(budgetRoute(ledger));

  const time = await SandboxTime.open(store, books, boot ?? 'cluster');
  metrics.onReadings = (readings) => {
    for (const reading of readings) {
      const record = sandboxes.find(reading.id)?.record;
      // One that was reset keeps the time of its first start.
      const isFirstEpoch = reading.epoch === 1 && record?.epoch === 1;
      time.take(reading, isFirstEpoch ? record.startedAtMs : undefined);
    }
  };
  const readMeters = (): Promise<void> => metrics.readMeters().catch((error) => log('the meters were not read', error));
  let timer: NodeJS.Timeout | undefined;
  // A worker may join a new leader late. If its marks had been ended, its sandboxes would be charged from their start again.
  const isAwaited = ({ id, epoch }: Reading): boolean => !!cluster && sandboxes.find(id)?.record.epoch === epoch;
  const readOnTheMinute = (): void => {
    time.endUnclaimed(isAwaited);
    void readMeters();
    const intervalMs = sandboxes.index.size > MANY.sandboxes ? MANY.intervalMs : READING_INTERVAL_MS;
    timer = setTimeout(readOnTheMinute, intervalMs - (Date.now() % intervalMs)).unref();
  };
  return {
    services: {
      ledger,
      async reportUsage(selection) {
        await readMeters();
        await books.flushAll();
        return sumUsage(store, selection);
      },
    },
    async start() {
      readOnTheMinute();
    },
    async close() {
      clearTimeout(timer);
      await readMeters();
      ledger.close();
      await books.close().catch((error) => log('the last usage was not stored', error));
    },
  };
}
