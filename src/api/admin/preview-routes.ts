import type { Route } from './route.ts';

export const PREVIEW_ROUTES: Route[] = [];
