import { StockadeError } from '../core/errors.ts';
import { instancePaths } from '../core/host-paths.ts';
import { readJsonFile } from '../core/json-file.ts';
import type { WorkloadTemplate } from '../core/workload-templates.ts';
import { prepareProcess } from '../setup/host-command.ts';
import { ensureWorkloads } from '../setup/workload-images.ts';

// The root process that a jailer starts to build an image. It prints the error, if there is one.
const [instance, template] = process.argv.slice(2) as [string, WorkloadTemplate];
prepareProcess(readJsonFile(instancePaths(instance).downloadSettings));
await ensureWorkloads({ install: [template], refresh: [] }, 0).catch((error: unknown) => {
  process.exitCode = 1;
  // The jailer may have left by now.
  process.stdout.on('error', () => {}).write(JSON.stringify(StockadeError.from(error)));
});
