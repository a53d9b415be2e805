import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { AuditEvent } from '../audit/event.ts';
import type { WorkerStatus } from '../worker/seam.ts';

const SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

/** How things stand at a scrape. */
export interface Standing {
  sandboxes: { project: string; tier: string; state: string; count: number }[];
  pools: WorkerStatus['pools'];
  heldRequests: number;
}

/** As far as the meters read them. */
interface Details {
  repeats?: number;
  reason?: string;
  decision?: { policy: string };
  bytesSent?: number;
  bytesReceived?: number;
  provider?: string;
  tool?: string;
  outcome?: string;
  durationMs?: number;
  usage?: { inputTokens: number; outputTokens: number };
  spend?: { usd: number };
}

/** Prometheus's view of a server. No label is text that a guest or a caller can vary freely. */
export class Meters {
  readonly #registry = new Registry();
  readonly #events = this.#counter('events_total', 'Events of the audit log, floods included', ['type']);
  readonly #ends = this.#counter('sandbox_ends_total', 'Sandboxes that have ended', ['reason']);
  readonly #decisions = this.#counter('gate_decisions_total', 'Decisions of the gate', ['policy', 'verdict']);
  readonly #bytes = this.#counter('gate_bytes_total', 'Bytes that have passed the gate', ['direction']);
  readonly #tokens = this.#counter('model_tokens_total', 'Tokens that providers reported', ['provider', 'type']);
  readonly #dollars = this.#counter('model_spend_usd_total', 'What model calls were charged', ['project']);
  readonly #models = this.#histogram('model_call_seconds', 'Calls of models', ['provider', 'outcome']);
  readonly #tools = this.#histogram('tool_call_seconds', 'Calls of tools', ['tool', 'outcome']);
  readonly #requests = this.#histogram('request_seconds', 'Requests to the server, to their end', ['kind', 'status']);
  readonly #sandboxes = this.#gauge('sandboxes', 'Sandboxes that exist', ['project', 'tier', 'state']);
  readonly #ready = this.#gauge('pool_ready', 'Warm slots that are ready', ['template', 'policy']);
  readonly #wanted = this.#gauge('pool_size', 'Warm slots that are wanted', ['template', 'policy']);
  readonly #held = this.#gauge('approvals_waiting', 'Requests that wait for a person', []);
  readonly #memory = this.#gauge('server_resident_bytes', "The server's own memory", []);
  readonly #processor = this.#counter('server_cpu_seconds_total', "The server's own processor time", []);

  count({ type, project = '', details }: AuditEvent): void {
    const { repeats, reason, decision, provider, tool, outcome, usage, spend, ...sizes }: Details = details ?? {};
    // Each event of a flood was counted as it came.
    if (repeats !== undefined) return;
    const seconds = (sizes.durationMs ?? 0) / 1000;
    this.#events.inc({ type });
    if (type === 'sandbox.end') this.#ends.inc({ reason });
    else if (type === 'network.allow' || type === 'network.deny')
      this.#decisions.inc({ policy: decision?.policy ?? '', verdict: type.slice('network.'.length) });
    else if (type === 'network.end') {
      this.#bytes.inc({ direction: 'sent' }, sizes.bytesSent ?? 0);
      this.#bytes.inc({ direction: 'received' }, sizes.bytesReceived ?? 0);
    } else if (type === 'tool.end') this.#tools.observe({ tool, outcome }, seconds);
    else if (type === 'model.end') {
      this.#models.observe({ provider, outcome }, seconds);
      this.#tokens.inc({ provider, type: 'input' }, usage?.inputTokens ?? 0);
      this.#tokens.inc({ provider, type: 'output' }, usage?.outputTokens ?? 0);
      this.#dollars.inc({ project }, spend?.usd ?? 0);
    }
  }

  countRequest(kind: string, status: number, seconds: number): void {
    this.#requests.observe({ kind, status: `${Math.floor(status / 100)}xx` }, seconds);
  }

  async scrape({ sandboxes, pools, heldRequests }: Standing): Promise<{ contentType: string; text: string }> {
    for (const meter of [this.#sandboxes, this.#ready, this.#wanted, this.#processor]) meter.reset();
    for (const { count, ...labels } of sandboxes) this.#sandboxes.inc(labels, count);
    for (const { template, policy, size, ready } of pools) {
      this.#ready.inc({ template, policy }, ready);
      this.#wanted.inc({ template, policy }, size);
    }
    const { user, system } = process.cpuUsage();
    this.#held.set(heldRequests);
    this.#memory.set(process.memoryUsage.rss());
    this.#processor.inc((user + system) / 1e6);
    return { contentType: this.#registry.contentType, text: await this.#registry.metrics() };
  }

  #options(name: string, help: string, labelNames: string[]) {
    return { name: `stockade_${name}`, help, labelNames, registers: [this.#registry] };
  }

  #counter(name: string, help: string, labels: string[]): Counter {
    return new Counter(this.#options(name, help, labels));
  }

  #gauge(name: string, help: string, labels: string[]): Gauge {
    return new Gauge(this.#options(name, help, labels));
  }

  #histogram(name: string, help: string, labels: string[]): Histogram {
    return new Histogram({ ...this.#options(name, help, labels), buckets: SECONDS });
  }
}
