import type { HistoryServices } from '../api/admin/history-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { History } from '../broker/history/history.ts';
import { historyRoute } from '../broker/history/history-route.ts';
import type { Feature } from './feature.ts';

export async function composeHistory(core: CoreServices): Promise<Feature<HistoryServices>> {
  const history = new History(core);
  await history.shelves.load();
  core.broker.add(historyRoute(history));
  return {
    services: { history },
    start: () => history.recover().catch((error) => core.log('an erasure of history was not finished', error)),
    close: () => history.shelves.settle(),
  };
}
