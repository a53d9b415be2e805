import type { ToolServices } from '../api/admin/tool-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Feature } from './feature.ts';

export async function composeTools(_core: CoreServices): Promise<Feature<ToolServices>> {
  return { services: {} };
}
