import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type BuildServices = Record<never, never>;

export const BUILD_ROUTES: Route[] = [];
