import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type ModelServices = Record<never, never>;

export const MODEL_ROUTES: Route[] = [];
