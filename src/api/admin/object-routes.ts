import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type ObjectServices = Record<never, never>;

export const OBJECT_ROUTES: Route[] = [];
