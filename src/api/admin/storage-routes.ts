import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type StorageServices = Record<never, never>;

export const STORAGE_ROUTES: Route[] = [];
