import type { HistoryServices } from '../api/admin/history-routes.ts';
import type { ObjectServices } from '../api/admin/object-routes.ts';
import type { SessionServices } from '../api/admin/session-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { Sessions } from '../sessions/sessions.ts';
import type { Feature } from './feature.ts';

export async function composeSessions(
  core: CoreServices & HistoryServices & ObjectServices,
): Promise<Feature<SessionServices>> {
  const sessions = new Sessions(core);
  await sessions.load();
  core.objects.hostedPolicy = (project, id) => {
    const name = sessions.find(project, id)?.record.policy;
    return core.config.current.policies.find((policy) => policy.name === name);
  };
  return {
    services: { sessions },
    start: () => sessions.recover(),
    close: (killSandboxes = false) => sessions.close(killSandboxes),
  };
}
