import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type HistoryServices = Record<never, never>;

export const HISTORY_ROUTES: Route[] = [];
