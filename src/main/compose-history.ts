import type { HistoryServices } from '../api/admin/history-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { History } from '../broker/history/history.ts';
import type { Feature } from './feature.ts';

export async function composeHistory(_core: CoreServices): Promise<Feature<HistoryServices>> {
  return { services: { history: new History() } };
}
