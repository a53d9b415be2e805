import { json } from 'node:stream/consumers';
import { StockadeError } from '../core/errors.ts';
import { prepareProcess } from '../setup/host-command.ts';
import { uninstall } from '../setup/uninstall/remove.ts';
import type { UninstallTask } from '../setup/uninstall/survey.ts';

// The root step of `stockade uninstall`.
prepareProcess(undefined);
const outcome = await uninstall((await json(process.stdin)) as UninstallTask).catch((error) => ({
  error: StockadeError.from(error),
}));
process.stdout.write(JSON.stringify(outcome));
