import type { LiveConfig } from '../../config/live-config.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import type { Store } from '../../store/store.ts';
import { Calls, type CallsParts } from './calls.ts';
import { Catalogue } from './catalogue.ts';
import { Endpoint } from './endpoint.ts';
import { Pins } from './pins.ts';
import { Review } from './review.ts';
import { SchemaChecker } from './schema-checker.ts';
import { Upstreams } from './upstreams.ts';

export type ToolsParts = Omit<CallsParts, 'catalogue' | 'checker'> & {
  config: LiveConfig;
  store: Store;
  secrets: Secrets;
};

export interface Tools {
  endpoint: Endpoint;
  review: Review;
  close(): Promise<unknown>;
}

/** It brings in the libraries for MCP, so import it on first use. */
export async function openTools(parts: ToolsParts): Promise<Tools> {
  const { config, store, audit, secrets } = parts;
  const pins = new Pins(store, audit);
  await pins.load();
  const upstreams = new Upstreams(config, secrets);
  const catalogue = new Catalogue(upstreams, pins);
  const checker = new SchemaChecker();
  return {
    endpoint: new Endpoint(new Calls({ ...parts, catalogue, checker })),
    review: new Review(catalogue, checker, config),
    close: () => Promise.all([upstreams.close(), checker.close()]),
  };
}
