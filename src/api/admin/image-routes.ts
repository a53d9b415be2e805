import type { Route } from './route.ts';

export const IMAGE_ROUTES: Route[] = [];
