import { hostname } from 'node:os';
import { type Context, ROOT_CONTEXT, type Span, SpanStatusCode, type Tracer as Spans, trace } from '@opentelemetry/api';
import { parseTraceParent } from '@opentelemetry/core';
import { resourceFromAttributes } from '@opentelemetry/resources';
import {
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
  TracerProvider,
} from '@opentelemetry/sdk-trace';
import type { AuditEvent } from '../audit/event.ts';
import { pause } from '../audit/pause.ts';
import type { TraceSettings } from '../config/telemetry-section.ts';
import type { Logger } from '../core/logger.ts';
import type { Poster } from '../core/post.ts';
import { VERSION } from '../core/version.ts';
import { EXPORT_TIMEOUT_MS, OtlpExporter } from './otlp-exporter.ts';
import { BEGINNINGS, type Beginning, ENDINGS, type Ending, sandboxAttributes, sandboxEnding } from './span-shapes.ts';

const MAX_WAITING_SPANS = 20_000;
const EXPORT_EVERY_MS = 1000;
/** Of one sandbox. Nobody may ever ask how a command in the background ended. */
const MAX_OPEN_SPANS = 256;
const UNSEEN_END: Ending = { attributes: { 'stockade.end_unseen': true } };
const MILESTONES = /^(sandbox|session|snapshot|memory)\.|^alert$/;

interface Traced {
  span: Span;
  /** By the `pair` of their events, oldest first. */
  open: Map<unknown, Span>;
}

function callersContext(traceparent: unknown): Context | undefined {
  const parent = typeof traceparent === 'string' ? parseTraceParent(traceparent) : null;
  return parent ? trace.setSpanContext(ROOT_CONTEXT, { ...parent, isRemote: true }) : undefined;
}

function end(span: Span, { attributes, failure }: Ending, atMs: number, message?: string): void {
  span.setAttributes({ ...attributes, 'error.type': failure });
  if (failure) span.setStatus({ code: SpanStatusCode.ERROR, message });
  span.end(new Date(atMs));
}

/** Turns the audit log's events into spans. So a trace holds nothing that the log does not, and delays no action. */
export class Tracer {
  readonly settings: TraceSettings;
  readonly #exporter: OtlpExporter;
  readonly #provider: TracerProvider;
  readonly #spans: Spans;
  readonly #sandboxes = new Map<string, Traced>();

  constructor(settings: TraceSettings, post: Poster, log: Logger) {
    const exporter = new OtlpExporter(settings, post, log);
    this.settings = settings;
    this.#exporter = exporter;
    this.#provider = new TracerProvider({
      resource: resourceFromAttributes({
        'service.name': settings.service,
        'service.version': VERSION,
        'host.name': hostname(),
      }),
      sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(settings.sample) }),
      spanLimits: { attributeValueLengthLimit: 1024 },
      spanProcessors: [
        new BatchSpanProcessor({
          exporter,
          maxQueueSize: MAX_WAITING_SPANS,
          scheduledDelayMillis: EXPORT_EVERY_MS,
          exportTimeoutMillis: EXPORT_TIMEOUT_MS,
        }),
      ],
    });
    this.#spans = this.#provider.getTracer('stockade', VERSION);
  }

  take(event: AuditEvent, atMs: number): void {
    const { type, sandbox = '', message, details = {} } = event;
    const traced = this.#sandboxes.get(sandbox);
    if (!traced) {
      if (type === 'sandbox.create') this.#openSandbox(event, atMs);
    } else if (type === 'sandbox.end') this.#closeSandbox(sandbox, sandboxEnding(details), atMs, message);
    else this.#follow(traced, event, atMs);
  }

  /** Ends the spans of what runs on, and sends what the receiver takes within `graceMs`. */
  async close(graceMs: number): Promise<void> {
    for (const id of this.#sandboxes.keys()) this.#closeSandbox(id, UNSEEN_END, Date.now());
    await Promise.race([this.#provider.shutdown().catch(() => {}), pause(graceMs)]);
    await this.#exporter.shutdown();
  }

  #openSandbox({ sandbox = '', project, details = {} }: AuditEvent, atMs: number): void {
    const attributes = { 'stockade.sandbox.id': sandbox, 'stockade.project': project, ...sandboxAttributes(details) };
    const parent = callersContext(details.traceparent) ?? ROOT_CONTEXT;
    const span = this.#spans.startSpan('sandbox', { startTime: new Date(atMs), attributes }, parent);
    this.#sandboxes.set(sandbox, { span, open: new Map() });
  }

  #closeSandbox(id: string, ending: Ending, atMs: number, message?: string): void {
    const { span, open } = this.#sandboxes.get(id) as Traced;
    this.#sandboxes.delete(id);
    for (const left of open.values()) end(left, UNSEEN_END, atMs);
    end(span, ending, atMs, message);
  }

  #follow(traced: Traced, event: AuditEvent, atMs: number): void {
    const { type, message, details = {}, pair } = event;
    const beginning = BEGINNINGS[type]?.(details, message);
    const ending = ENDINGS[type]?.(details, message);
    const begun = traced.open.get(pair);
    if (beginning) this.#begin(traced, beginning, event, atMs);
    else if (ending && begun && traced.open.delete(pair)) end(begun, ending, atMs, message);
    else if (MILESTONES.test(type)) traced.span.addEvent(type, { message }, new Date(atMs));
  }

  /** What names a place in its caller's trace goes there, with a link to its sandbox. */
  #begin({ span: sandbox, open }: Traced, beginning: Beginning, event: AuditEvent, atMs: number): void {
    const { name, kind, lasts, failure } = beginning;
    const caller = callersContext(event.details?.traceparent);
    const attributes = { 'stockade.sandbox.id': event.sandbox, ...beginning.attributes };
    const links = caller && [{ context: sandbox.spanContext() }];
    const options = { kind, attributes, links, startTime: new Date(atMs) };
    const span = this.#spans.startSpan(name, options, caller ?? trace.setSpan(ROOT_CONTEXT, sandbox));
    if (lasts) open.set(event.pair, span);
    else end(span, { attributes: {}, failure }, atMs, event.message);
    for (const [pair, oldest] of open) {
      if (open.size <= MAX_OPEN_SPANS) break;
      open.delete(pair);
      end(oldest, UNSEEN_END, atMs);
    }
  }
}
