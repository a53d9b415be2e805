import type { BuildServices } from '../api/admin/build-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeBuilds(_core: CoreServices): Promise<Feature<BuildServices>> {
  return { services: {} };
}
