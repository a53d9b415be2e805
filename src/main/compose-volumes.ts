import type { VolumeServices } from '../api/admin/volume-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeVolumes(_core: CoreServices): Promise<Feature<VolumeServices>> {
  return { services: {} };
}
