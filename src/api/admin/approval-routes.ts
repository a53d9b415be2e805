import type { Route } from './route.ts';

export const APPROVAL_ROUTES: Route[] = [];
