import type { Route } from './route.ts';

export const CONFIG_ROUTES: Route[] = [];
