import type { VolumeServices } from '../api/admin/volume-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { requireSoleWriter, rivalsOf } from '../volumes/holders.ts';
import { VolumeBenches } from '../volumes/volume-benches.ts';
import { VolumeContent } from '../volumes/volume-content.ts';
import { VolumeMounts } from '../volumes/volume-mounts.ts';
import { VolumeTokens } from '../volumes/volume-tokens.ts';
import { Volumes } from '../volumes/volumes.ts';
import type { Feature } from './feature.ts';

export async function composeVolumes(core: CoreServices): Promise<Feature<VolumeServices>> {
  const { config, guests, keys, lives, log, sandboxes, secrets, workbenches } = core;
  const benches = new VolumeBenches(workbenches, log);
  const volumes = new Volumes({ ...core, benches });
  await volumes.load();
  const mounts = new VolumeMounts(volumes, config);
  sandboxes.mountsFor = ({ project, policy, wanted }) => wanted.map((mount) => mounts.grant(project, policy, mount));
  sandboxes.revokedMount = (record) => mounts.revocation(record);
  sandboxes.admitMounts = (draft) => requireSoleWriter(draft, rivalsOf(draft, sandboxes));
  return {
    services: {
      volumes,
      volumeBenches: benches,
      volumeTokens: new VolumeTokens(secrets, keys),
      volumeContent: new VolumeContent(volumes, benches, guests, sandboxes, lives),
    },
    close: () => benches.close(),
  };
}
