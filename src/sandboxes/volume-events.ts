import { clip } from '../audit/event.ts';
import type { Attributes, InVolume } from '../channel/volume-calls.ts';
import { sha256 } from '../core/ids.ts';
import type { CallEvent } from './sandbox-events.ts';

type Describer = (request: InVolume & Attributes) => CallEvent;

function onVolume(type: 'volume.read' | 'volume.write', verb: string): Describer {
  return ({ volume, path, uid, gid, mode }) => ({
    type,
    message: `${verb} ${clip(path, 200)} in the volume ${volume.name}`,
    details: { volume: volume.id, name: volume.name, path, uid, gid, mode },
  });
}

function inspecting(verb: string): Describer {
  return (request) => ({ ...onVolume('volume.read', verb)(request), repeatable: sha256(`${verb} ${request.path}`) });
}

export const VOLUME_CALL_EVENTS = {
  volumeStat: inspecting('Looking at'),
  volumeList: inspecting('Listing'),
  volumeRead: onVolume('volume.read', 'Reading'),
  volumeWrite: onVolume('volume.write', 'Writing'),
  volumeMakeDir: onVolume('volume.write', 'Making the directory'),
  volumeChange: onVolume('volume.write', 'Changing the owner or mode of'),
  volumeRemove: onVolume('volume.write', 'Removing'),
  volumePack: onVolume('volume.read', 'Copying out'),
  volumeUnpack: onVolume('volume.write', 'Copying in to'),
};
