import type { InVolume, VolumeRequests } from '../channel/volume-calls.ts';
import type { Exchange } from './exchange.ts';
import type { Files } from './files.ts';
import type { Operations } from './operations.ts';
import type { VolumeFiles } from './volume-files.ts';

/** Only a volume's workbench gets these calls, so no other agent loads them. */
export function volumeOperations(files: Files): Pick<Operations, keyof VolumeRequests> {
  const serving =
    <R extends InVolume, T>(call: (volume: VolumeFiles, request: R) => T | Promise<T>) =>
    async (request: R, exchange: Exchange): Promise<T> => {
      const { VolumeFiles } = await import('./volume-files.ts');
      return new VolumeFiles(files, request, exchange).serve((volume) => call(volume, request));
    };
  return {
    volumeStat: serving((volume) => volume.stat()),
    volumeList: serving((volume, { depth }) => volume.list(depth)),
    volumeRead: serving((volume, { range }) => volume.read(range)),
    volumeWrite: serving((volume, request) => volume.write(request)),
    volumeMakeDir: serving((volume, request) => volume.makeDir(request)),
    volumeChange: serving((volume, request) => volume.change(request)),
    volumeRemove: serving((volume) => volume.remove()),
    volumePack: serving((volume) => volume.pack()),
    volumeUnpack: serving((volume, request) => volume.unpack(request)),
  };
}
