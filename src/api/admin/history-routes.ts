import type { History } from '../../broker/history/history.ts';
import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export interface HistoryServices {
  history: History;
}

export const HISTORY_ROUTES: Route[] = [];
