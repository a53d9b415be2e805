import { z } from 'zod';
import { EARLIEST_MS, LATEST_MS, type Requests } from './protocol.ts';

/** `path` is absolute and normalised. It is resolved, links included, as if `root` were all that there is. */
export interface InVolume {
  /** Only for the audit log. */
  volume: { id: string; name: string };
  root: string;
  path: string;
}

export interface Attributes {
  uid?: number;
  gid?: number;
  mode?: number;
}

/** The calls that serve a volume's content. */
export interface VolumeRequests {
  volumeStat: InVolume;
  volumeList: InVolume & { depth: number };
  volumeRead: InVolume & Pick<Requests['read'], 'range'>;
  /** `force` makes parents, and replaces a file. */
  volumeWrite: InVolume & Attributes & { force: boolean };
  volumeMakeDir: InVolume & Attributes & { force: boolean };
  volumeChange: InVolume & Attributes;
  volumeRemove: InVolume;
  volumePack: InVolume;
  volumeUnpack: InVolume & { name?: string; isDirectory: boolean };
}

const text = z.string().max(16_384);
const count = z.int().nonnegative();
const time = z.number().min(EARLIEST_MS).max(LATEST_MS);

export const volumeEntry = z.object({
  path: text,
  type: z.enum(['file', 'directory', 'symlink', 'unknown']),
  size: count,
  mode: count.max(0o7777),
  uid: count,
  gid: count,
  atimeMs: time,
  mtimeMs: time,
  ctimeMs: time,
  target: text.optional(),
});

export type VolumeEntry = z.infer<typeof volumeEntry>;
