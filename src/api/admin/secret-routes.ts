import type { Route } from './route.ts';

export const SECRET_ROUTES: Route[] = [];
