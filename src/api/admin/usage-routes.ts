import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type UsageServices = Record<never, never>;

export const USAGE_ROUTES: Route[] = [];
