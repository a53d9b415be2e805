import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Hono } from 'hono';
import { requireOperator } from '../access/caller.ts';
import { sameSecret } from '../core/ids.ts';
import type { Meters, Standing } from '../telemetry/meters.ts';
import { keyOf, type RestEnv } from './rest-context.ts';
import type { Services } from './services.ts';

export interface TelemetryServices {
  /** Unset in a server that was started on demand, until its first scrape. */
  meters(): Meters | undefined;
  loadMeters(): Promise<Meters>;
}

const KINDS: [kind: string, pattern: RegExp][] = [
  ['create', /^POST (\/v2\/|\/)sandboxes(\?|$)/],
  ['command', /^POST \/process\./],
  ['code', /^POST \/execute$/],
  ['file', /^\w+ \/(files(\?|$)|filesystem\.)/],
  ['admin', /^\w+ \/stockade\//],
];

/** Times each request to its end. Previews count as `other`, unless their path is one of ours. */
export function timeRequests(http: Server, { meters }: Services): void {
  http.prependListener('request', ({ method, url }: IncomingMessage, response: ServerResponse) => {
    const startedAt = performance.now();
    response.once('close', () => {
      const kind = KINDS.find(([, pattern]) => pattern.test(`${method} ${url}`))?.[0] ?? 'other';
      meters()?.countRequest(kind, response.statusCode, (performance.now() - startedAt) / 1000);
    });
  });
}

async function standingOf({ sandboxes, pools, approvals }: Services): Promise<Standing> {
  return {
    sandboxes: sandboxes.index.census().map(({ like: { project, policy, paused, frozen }, count }) => ({
      count,
      project,
      tier: policy.tier,
      state: paused ? 'paused' : frozen ? 'frozen' : 'running',
    })),
    pools: await pools.all(),
    heldRequests: approvals.list({ id: 'metrics', project: undefined }).length,
  };
}

/** It shows all projects, so it takes an operator's key, or the config's token, which is good for nothing else. */
export function addMetricsRoute(app: Hono<RestEnv>, services: Services): void {
  app.get('/metrics', async (c) => {
    const given = keyOf(c.env.incoming);
    const { token } = services.config.current.telemetry.metrics;
    if (!(token && given && sameSecret(given, token.sensitive))) requireOperator(services.keys.authenticate(given));
    const { contentType, text } = await (await services.loadMeters()).scrape(await standingOf(services));
    return c.text(text, 200, { 'Content-Type': contentType });
  });
}
