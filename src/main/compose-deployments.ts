import type { CoreServices } from '../api/services.ts';
import { Deployments } from '../deployments/deployments.ts';
import type { Feature } from './feature.ts';

export async function composeDeployments(core: CoreServices): Promise<Feature<{ deployments: Deployments }>> {
  const deployments = new Deployments(core);
  await deployments.load();
  return { services: { deployments }, start: () => deployments.recover(), close: () => deployments.close() };
}
