/** The calls that serve a volume's content. */
export type VolumeRequests = Record<never, never>;

export const VOLUME_REPLIES = {};
