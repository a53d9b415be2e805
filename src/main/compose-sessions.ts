import type { HistoryServices } from '../api/admin/history-routes.ts';
import type { ObjectServices } from '../api/admin/object-routes.ts';
import type { SessionServices } from '../api/admin/session-routes.ts';
import type { UsageServices } from '../api/admin/usage-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeSessions(
  _core: CoreServices & UsageServices & HistoryServices & ObjectServices,
): Promise<Feature<SessionServices>> {
  return { services: {} };
}
