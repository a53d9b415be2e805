import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type SessionServices = Record<never, never>;

export const SESSION_ROUTES: Route[] = [];
