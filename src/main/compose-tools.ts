import type { ToolServices } from '../api/admin/tool-routes.ts';
import type { CoreServices } from '../api/services.ts';
import type { Tools } from '../broker/tools/tools.ts';
import type { Feature } from './feature.ts';

export async function composeTools(core: CoreServices): Promise<Feature<ToolServices>> {
  let opened: Promise<Tools> | undefined;
  const tools = (): Promise<Tools> => {
    opened ??= import('../broker/tools/tools.ts').then(({ openTools }) => openTools(core));
    return opened;
  };
  core.broker.add({
    prefix: 'mcp',
    refusalType: 'tool.deny',
    serve: async (call) => (await tools()).endpoint.serve(call),
  });
  return {
    services: { toolReview: async () => (await tools()).review },
    close: async () => void (await (await opened)?.close()),
  };
}
