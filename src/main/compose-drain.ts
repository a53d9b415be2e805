import type { Services } from '../api/services.ts';
import { Drains } from '../drain/drains.ts';
import type { DrainParts } from '../drain/parts.ts';
import type { Feature } from './feature.ts';

/** Call it before the sandboxes are taken back. */
export function composeDrain(
  services: Services,
  cluster: Pick<DrainParts, 'fleet' | 'depot' | 'leavingMs'>,
): Feature<{ drains: Drains }> {
  const drains = new Drains({ ...services, ...cluster });
  // A volume that only a workbench holds must not decide where a sandbox runs.
  services.sandboxes.makeWayFor = ({ volumes }) => services.volumeBenches.letGo(volumes);
  return { services: { drains }, start: () => drains.start(), close: async () => drains.close() };
}
