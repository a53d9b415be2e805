import type { HistoryServices } from '../api/admin/history-routes.ts';
import type { ModelServices } from '../api/admin/model-routes.ts';
import type { UsageServices } from '../api/admin/usage-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeModels(
  _core: CoreServices & UsageServices & HistoryServices,
): Promise<Feature<ModelServices>> {
  return { services: {} };
}
