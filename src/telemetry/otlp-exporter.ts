import { type ExportResult, ExportResultCode } from '@opentelemetry/core';
import { ProtobufTraceSerializer } from '@opentelemetry/otlp-transformer';
import type { ReadableSpan, SpanExporter } from '@opentelemetry/sdk-trace';
import { pause } from '../audit/pause.ts';
import type { TraceSettings } from '../config/telemetry-section.ts';
import type { Logger } from '../core/logger.ts';
import { type Poster, requireSuccess } from '../core/post.ts';

const TIMEOUT_MS = 10_000;
const RETRY_AFTER_MS = [1000, 5000];
/** The longest that one batch can take. */
export const EXPORT_TIMEOUT_MS = 40_000;

/** OTLP over HTTP, by the server's own way out, so that its proxy and its trusted CAs apply. */
export class OtlpExporter implements SpanExporter {
  readonly #settings: TraceSettings;
  readonly #post: Poster;
  readonly #log: Logger;
  readonly #closing = new AbortController();
  #isFailing = false;

  constructor(settings: TraceSettings, post: Poster, log: Logger) {
    this.#settings = settings;
    this.#post = post;
    this.#log = log;
  }

  export(spans: ReadableSpan[], done: (result: ExportResult) => void): void {
    void this.#send(Buffer.from(ProtobufTraceSerializer.serializeRequest(spans) ?? [])).then((isTaken) =>
      done({ code: isTaken ? ExportResultCode.SUCCESS : ExportResultCode.FAILED }),
    );
  }

  async shutdown(): Promise<void> {
    this.#closing.abort();
  }

  async #send(body: Buffer): Promise<boolean> {
    const { signal } = this.#closing;
    const own = Object.fromEntries(this.#settings.headers.map(([name, { sensitive }]) => [name, sensitive]));
    const headers = { ...own, 'Content-Type': 'application/x-protobuf' };
    for (const delayMs of [0, ...RETRY_AFTER_MS]) {
      if (delayMs > 0) await pause(delayMs, signal);
      try {
        await this.#post(
          { url: this.#settings.url.sensitive, headers, body, timeoutMs: TIMEOUT_MS, signal },
          requireSuccess,
        );
        this.#isFailing = false;
        return true;
      } catch (error) {
        if (signal.aborted) break;
        if (!this.#isFailing) this.#log('telemetry.traces did not take a batch of spans', error);
        this.#isFailing = true;
      }
    }
    return false;
  }
}
