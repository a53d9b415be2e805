export interface Volume {
  id: string;
  /** The id of its file in storage, which a restore changes. */
  stored: string;
  project: string;
  name: string;
  /** The limit. */
  sizeBytes: number;
  createdAtMs: number;
}
