import type { Importer } from '../api/admin/import-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { BucketHead } from '../archive/bucket-head.ts';
import { ClusterImport } from '../archive/cluster-import.ts';
import { clusterFolder } from '../blobs/cluster-bucket.ts';
import { StockadeError } from '../core/errors.ts';
import type { Poster } from '../core/post.ts';
import type { Store } from '../store/store.ts';

export function composeImport(
  core: CoreServices,
  post: Poster,
  openStore: (path: string) => Promise<Store>,
): Importer | undefined {
  const { cluster } = core.config.current;
  const head = core.audit.checkpoints.keeper;
  if (!cluster || !(head instanceof BucketHead)) return undefined;
  const folders = { cold: clusterFolder(cluster, 'cold', post), object: clusterFolder(cluster, 'objects', post) };
  let isBusy = false;
  return async (...request) => {
    if (isBusy) {
      throw new StockadeError('conflict', 'Another import is under way, or is being cleared away', {
        hint: 'Try again when it has ended.',
      });
    }
    isBusy = true;
    await new ClusterImport({ ...core, head, folders, openStore }).run(...request).finally(() => (isBusy = false));
  };
}
