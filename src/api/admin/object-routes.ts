import type { Objects } from '../../broker/objects/objects.ts';
import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export interface ObjectServices {
  objects: Objects;
}

export const OBJECT_ROUTES: Route[] = [];
