import type { BuildServices } from '../api/admin/build-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { clusterFolder } from '../blobs/cluster-bucket.ts';
import { BuildCache } from '../catalogue/build-cache.ts';
import { posterFor } from '../gate/poster.ts';
import { BuildHistory } from '../templates/build-history.ts';
import { Builds } from '../templates/builds.ts';
import { GateNotes } from '../templates/gate-notes.ts';
import { Leftovers } from '../templates/leftovers.ts';
import { Pulls } from '../templates/oci/pulls.ts';
import { StepQueue } from '../templates/step-queue.ts';
import { UploadLinks } from '../templates/upload-links.ts';
import { DiskUploads, type Uploads } from '../templates/uploads.ts';
import { WarmSteps } from '../templates/warm-steps.ts';
import type { Feature } from './feature.ts';

async function uploadsOf(core: CoreServices): Promise<Uploads> {
  const { cluster } = core.config.current;
  if (!cluster) return new DiskUploads(core);
  const { BucketUploads } = await import('../templates/bucket-uploads.ts');
  const post = posterFor(() => core.config.current.gate);
  return new BucketUploads(core, clusterFolder(cluster, 'uploads', post));
}

export async function composeBuilds(core: CoreServices): Promise<Feature<BuildServices>> {
  const { store, storage, catalogue, config, secrets, audit } = core;
  const pulls = new Pulls(core);
  const uploads = await uploadsOf(core);
  const warmSteps = new WarmSteps(core);
  const steps = new BuildCache(store, 'step', async (entries) => {
    await warmSteps.drop(entries.map(({ project }) => project));
    await storage.release(entries.flatMap(({ layers }) => layers));
  });
  const images = new BuildCache(store, 'image', async () => {});
  const history = new BuildHistory(store, secrets);
  await Promise.all([pulls.open(), uploads.load(), steps.load(), images.load(), history.load()]);
  storage.addCache('steps', steps);
  storage.addCache('uploads', uploads.cache);
  const queue = new StepQueue(() => config.current.build);
  config.onChange(() => queue.advance());
  const parts = { ...core, pulls, uploads, steps, images, history, queue, gateNotes: new GateNotes(audit) };
  const leftovers = new Leftovers(parts);
  const builds = new Builds({ ...parts, leftovers, warmSteps });
  catalogue.onRemove(async ({ project, id }, { snapshot }) => {
    if (snapshot || !catalogue.find(project, id)) await warmSteps.drop([project]);
    await leftovers.collect();
  });
  return {
    services: { builds, buildHistory: history, buildLeftovers: leftovers, uploads, uploadLinks: new UploadLinks() },
    async start() {
      await builds.recover();
      await leftovers.recover();
    },
    async close() {
      await builds.close();
      await warmSteps.drop();
    },
  };
}
