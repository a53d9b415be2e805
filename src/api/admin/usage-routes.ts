import type { Ledger } from '../../broker/ledger/ledger.ts';
import type { Route } from './route.ts';

/** What `compose` adds to the services. */
export interface UsageServices {
  ledger: Ledger;
}

export const USAGE_ROUTES: Route[] = [];
