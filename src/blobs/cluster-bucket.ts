import type { ClusterSettings } from '../config/cluster-section.ts';
import type { Poster } from '../core/post.ts';
import type { ObjectStore } from './object-store.ts';
import { S3Store } from './s3-store.ts';

const FOLDERS = {
  audit: "the audit log's head",
  objects: 'object storage',
  cold: 'cold storage',
  uploads: "builds' uploads",
  files: 'stored files',
};

/** What one machine keeps in its state directory, a cluster keeps in a folder of its bucket. */
export function clusterFolder({ s3 }: ClusterSettings, folder: keyof typeof FOLDERS, post: Poster): ObjectStore {
  return new S3Store({ ...s3, prefix: `${s3.prefix}${folder}/` }, post, { name: FOLDERS[folder], section: 'cluster' });
}
