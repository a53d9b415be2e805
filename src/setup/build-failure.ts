import { errnoOf, StockadeError } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { formatBytes } from '../core/units.ts';
import { BUILD_BYTES } from '../core/workload-templates.ts';
import { MIRROR_HINT } from './debian-packages.ts';

const NO_ROOM = /No space left on device|enough free space|disk full/i;
const COMPLAINT = /^(E:|Error:|dpkg: error)/;

/** An error that needs no output beside it, since whoever gets it from a server sees none. */
export function buildFailure(template: string, cause: unknown): StockadeError {
  const error = StockadeError.from(cause);
  const failed = `The ${template} image could not be built`;
  const output: string[] = Array.isArray(error.cause) ? error.cause : [];
  if (errnoOf(cause) === 'ENOSPC' || output.some((line) => NO_ROOM.test(line))) {
    const hint = `Free about ${formatBytes(BUILD_BYTES)}, then try again.`;
    return new StockadeError('disk_full', `${failed}: ${hostPaths.images} has no room for it`, { hint, cause });
  }
  const line = output.find((each) => COMPLAINT.test(each)) ?? output.at(-1);
  if (line === undefined) return new StockadeError(error.code, `${failed}: ${error.message}`, { cause });
  const hint = error.message.endsWith(MIRROR_HINT) ? MIRROR_HINT : `"stockade setup ${template}" shows more.`;
  return new StockadeError(error.code, `${failed}: ${line.trim().slice(0, 500).replace(/\.$/, '')}`, { hint, cause });
}
