import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export type ArchiveServices = Record<never, never>;

export const ARCHIVE_ROUTES: Route[] = [];
