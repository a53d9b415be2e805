import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type ToolServices = Record<never, never>;

export const TOOL_ROUTES: Route[] = [];
