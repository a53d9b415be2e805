import type { ObjectServices } from '../api/admin/object-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { Objects } from '../broker/objects/objects.ts';
import type { Feature } from './feature.ts';

export async function composeObjects(_core: CoreServices): Promise<Feature<ObjectServices>> {
  return { services: { objects: new Objects() } };
}
