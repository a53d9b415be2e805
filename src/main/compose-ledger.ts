import type { UsageServices } from '../api/admin/usage-routes.ts';
import type { CoreServices } from '../api/services.ts';
import { Ledger } from '../broker/ledger/ledger.ts';
import type { Feature } from './feature.ts';

export async function composeLedger(_core: CoreServices): Promise<Feature<UsageServices>> {
  return { services: { ledger: new Ledger() } };
}
