import type { ArchiveServices } from '../api/admin/archive-routes.ts';
import type { BuildServices } from '../api/admin/build-routes.ts';
import type { StorageServices } from '../api/admin/storage-routes.ts';
import type { VolumeServices } from '../api/admin/volume-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeRetention(
  _core: CoreServices & VolumeServices & BuildServices & ArchiveServices,
): Promise<Feature<StorageServices>> {
  return { services: {} };
}
