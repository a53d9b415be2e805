import type { AgentServices, CoreServices } from '../api/services.ts';
import { composeHistory } from './compose-history.ts';
import { composeLedger } from './compose-ledger.ts';
import { composeModels } from './compose-models.ts';
import { composeObjects } from './compose-objects.ts';
import { composeSessions } from './compose-sessions.ts';
import { composeTools } from './compose-tools.ts';
import type { Feature } from './feature.ts';

/** The parts of the broker, and the sessions that use them. */
export async function composeAgents(core: CoreServices): Promise<Feature<AgentServices>> {
  const ledger = await composeLedger(core);
  const history = await composeHistory(core);
  const objects = await composeObjects(core);
  const tools = await composeTools(core);
  const lower = { ...ledger.services, ...history.services, ...objects.services, ...tools.services };
  const models = await composeModels({ ...core, ...lower });
  const sessions = await composeSessions({ ...core, ...lower });
  const features = [ledger, history, objects, tools, models, sessions];
  return {
    services: { ...lower, ...models.services, ...sessions.services },
    async start() {
      for (const feature of features) await feature.start?.();
    },
    async close(killSandboxes) {
      for (const feature of features.toReversed()) await feature.close?.(killSandboxes);
    },
  };
}
