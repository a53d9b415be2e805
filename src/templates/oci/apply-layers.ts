import type { Caller } from '../../access/caller.ts';
import type { HeldLayer } from '../../catalogue/storage.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';
import type { Layer } from './manifest.ts';
import type { PullsParts } from './parts.ts';
import { tooLarge } from './size-limit.ts';

export interface Applying {
  caller: Caller;
  /** Layers of ours, which hold the image's earlier ones. */
  under: string[];
  layers: Layer[];
  maxBytes: number;
  log(line: string): void;
  signal: AbortSignal;
}

/** Streams an image's layers into one workbench, and makes one layer of ours of them, once all have been verified. */
export async function applyLayers(
  { workbenches, storage }: PullsParts,
  { caller, under, layers, maxBytes, log, signal }: Applying,
): Promise<HeldLayer> {
  const { project } = caller;
  const sentBytes = layers.reduce((sum, { size }) => sum + size, 0);
  if (sentBytes > maxBytes) throw tooLarge(maxBytes);
  await storage.requireRoom(project, sentBytes);
  const image = { layers: under };
  // Small files take more than they count for. The disk is sparse.
  const diskBytes = 2 * maxBytes;
  return workbenches.use({ project, actor: caller, purpose: 'a pull', image, diskBytes, signal }, async (bench) => {
    const total = { bytes: 0, remapped: 0 };
    for (const [index, { digest, size, bytes }] of layers.entries()) {
      log(`Layer ${index + 1} of ${layers.length}: ${digest.slice(0, 19)}, ${formatBytes(size)}`);
      let isVerified = false;
      async function* whole(): AsyncGenerator<Buffer> {
        yield* bytes();
        isVerified = true;
      }
      const call = await bench.call('applyArchive', {
        root: '/',
        format: 'oci',
        digestChecked: true,
        maxBytes: maxBytes - total.bytes,
      });
      const applied = await call.upload(whole()).catch((cause: unknown) => {
        signal.throwIfAborted();
        const { code, message } = StockadeError.from(cause);
        throw code === 'too_large' && !/entries/.test(message)
          ? tooLarge(maxBytes)
          : new StockadeError(code, `Layer ${index + 1} of the image failed: ${message}`, { cause });
      });
      if (!isVerified) call.violation('it answered before the layer was through');
      total.bytes += applied.bytes;
      total.remapped += applied.remapped;
    }
    if (total.remapped > 0) log(`${total.remapped} files had an owner or a group above 65535, and now have 65534`);
    await storage.requireRoom(project, total.bytes);
    return bench.commit();
  });
}
