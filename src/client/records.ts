import type { ShelfJson } from '../api/admin/shelf-replies.ts';
import type { UsageJson } from '../api/admin/usage-routes.ts';
import type { ExchangeJson as Exchange, Summary as ExchangeSummary } from '../broker/history/views.ts';
import type { Listing, Method, UrlJson } from '../broker/objects/shapes.ts';
import { ADMIN, type ApiClient } from './api-client.ts';

export type { Exchange, ExchangeSummary };

export interface UsageQuery {
  /** Default: project and day. */
  by?: ('project' | 'session' | 'day' | 'model')[];
  project?: string;
  session?: string;
  /** Days in UTC, such as 2030-01-31. */
  since?: string;
  until?: string;
}

const pathOf = (what: string, session: string, rest = ''): string =>
  `${ADMIN}/${what}/${encodeURIComponent(session)}${rest}`;

export const usageOn = (api: ApiClient) => ({
  report: ({ by, ...query }: UsageQuery = {}): Promise<UsageJson[]> =>
    api.call('GET', `${ADMIN}/usage`, { query: { ...query, by: by?.join() } }),
});

export const historyOn = (api: ApiClient) => ({
  /** The sessions that have any. */
  list: (): Promise<ShelfJson[]> => api.call('GET', `${ADMIN}/history`),
  exchanges: (session: string, query: { after?: number; limit?: number } = {}): Promise<ExchangeSummary[]> =>
    api.call('GET', pathOf('history', session, '/exchanges'), { query }),
  exchange: (session: string, number: number): Promise<Exchange> =>
    api.call('GET', pathOf('history', session, '/exchange'), { query: { number } }),
  /** By default the latest. */
  conversation: (session: string, name?: string): Promise<Exchange> =>
    api.call('GET', pathOf('history', session, '/conversation'), { query: { name } }),
  remove: (session: string): Promise<ShelfJson> => api.call('DELETE', pathOf('history', session)),
});

export const objectsOn = (api: ApiClient) => ({
  list: (session: string, query: { prefix?: string; after?: string; limit?: number } = {}): Promise<Listing> =>
    api.call('GET', pathOf('objects', session), { query }),
  /** Whoever has the URL needs no key. */
  url: (session: string, key: string, method: Method, options: { expiresInSeconds?: number } = {}): Promise<UrlJson> =>
    api.call('POST', pathOf('objects', session, '/url'), { json: { key, method, ...options } }),
  remove: (session: string): Promise<ShelfJson> => api.call('DELETE', pathOf('objects', session)),
});
