import { isDeepStrictEqual } from 'node:util';
import type { TelemetryServices } from '../api/metrics.ts';
import type { CoreServices } from '../api/services.ts';
import { queryAudit } from '../audit/query.ts';
import type { Config } from '../config/config.ts';
import { slicesOf } from '../core/slices.ts';
import { posterFor } from '../gate/poster.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { Meters } from '../telemetry/meters.ts';
import type { Tracer } from '../telemetry/tracer.ts';
import type { Feature } from './feature.ts';

/** How long a stop or a reload waits for the receiver of traces. */
const GRACE_MS = 3000;
/** Each costs a query, so a start waits for no more than these. */
const AWAITED_SPANS = 1000;

/** Meters and the tracer follow the audit log. Their libraries are loaded only where they will be used. */
export function composeTelemetry(core: CoreServices): Feature<TelemetryServices> {
  const { audit, config, sandboxes, store, log } = core;
  let meters: Meters | undefined;
  let tracer: Tracer | undefined;
  audit.subscribe((event, { at }) => {
    meters?.count(event);
    tracer?.take(event, at);
  });
  audit.subscribeToCounted((event) => meters?.count(event));

  const loadMeters = async (): Promise<Meters> => {
    const { Meters } = await import('../telemetry/meters.ts');
    return (meters ??= new Meters());
  };

  /** Sandboxes that are already there get a new span, in the trace of whoever made them. */
  const reopenSpans = async (all: Sandbox[]): Promise<void> => {
    for await (const slice of slicesOf(all)) {
      for (const { record } of slice) {
        const { id: sandbox, project } = record;
        const [{ details = {} } = {}] = await queryAudit(store, { sandbox, type: 'sandbox.create', limit: 1 });
        if (sandboxes.find(sandbox))
          tracer?.take({ type: 'sandbox.create', sandbox, project, message: '', details }, Date.now());
      }
    }
  };

  const follow = async ({ telemetry: { traces } }: Config): Promise<void> => {
    if (isDeepStrictEqual(tracer?.settings, traces ?? undefined)) return;
    const former = tracer;
    const post = posterFor(() => config.current.gate);
    tracer = traces ? new (await import('../telemetry/tracer.ts')).Tracer(traces, post, log) : undefined;
    const all = tracer ? sandboxes.all() : [];
    await reopenSpans(all.slice(0, AWAITED_SPANS));
    reopenSpans(all.slice(AWAITED_SPANS)).catch((error) => log('some sandboxes are not traced', error));
    await former?.close(GRACE_MS);
  };

  return {
    services: { meters: () => meters, loadMeters },
    async start() {
      config.onChange(follow);
      await Promise.all([follow(config.current), core.server.exitsWhenIdle || loadMeters()]);
    },
    async close() {
      await audit.committed();
      await tracer?.close(GRACE_MS);
    },
  };
}
