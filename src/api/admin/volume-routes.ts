import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type VolumeServices = Record<never, never>;

export const VOLUME_ROUTES: Route[] = [];
