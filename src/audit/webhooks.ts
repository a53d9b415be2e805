import { createHmac } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { type Poster, requireSuccess } from '../core/post.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Sensitive } from '../core/sensitive.ts';
import { MiB } from '../core/units.ts';
import type { AuditLog } from './audit-log.ts';
import { type AuditEvent, isOfType } from './event.ts';
import { pause } from './pause.ts';

export interface WebhookSettings {
  url: Sensitive;
  /** The key, in base64. */
  secret: Sensitive;
  /** Types, or kinds of them. */
  events: string[];
}

const RETRY_AFTER_MS = [1000, 5000, 30_000, 120_000, 600_000];
const TIMEOUT_MS = 10_000;
const MAX_WAITING = { messages: 1000, bytes: 16 * MiB };
const LOSSES_IN_FULL = 5;

/** As Standard Webhooks has it. */
export function signatureHeaders(secret: Sensitive, id: string, atMs: number, body: string): Record<string, string> {
  const timestamp = String(Math.floor(atMs / 1000));
  const mac = createHmac('sha256', Buffer.from(secret.sensitive, 'base64')).update(`${id}.${timestamp}.${body}`);
  return { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': `v1,${mac.digest('base64')}` };
}

interface Receiver {
  /** Its place in the config. The URL may be a secret. */
  name: string;
  settings: WebhookSettings;
  waiting: { messages: number; bytes: number };
  /** Attempts take turns, so a receiver that works gets its messages in order. */
  turns: Semaphore;
  removed: AbortController;
  isFailing: boolean;
}

interface WebhookParts {
  audit: AuditLog;
  post: Poster;
  log: Logger;
  publicUrl(): string;
}

/** Tells receivers of events as they are committed. It is a prompt, not a record: the sink is what loses nothing. */
export class Webhooks {
  readonly #parts: WebhookParts;
  readonly #deliveries = new Set<Promise<void>>();
  #receivers: Receiver[] = [];

  constructor(parts: WebhookParts) {
    this.#parts = parts;
    parts.audit.subscribe((event, entry) => {
      for (const receiver of this.#receivers) {
        if (!receiver.settings.events.some((wanted) => isOfType(event.type, wanted))) continue;
        const delivery = this.#deliver(receiver, event, entry).finally(() => this.#deliveries.delete(delivery));
        this.#deliveries.add(delivery);
      }
    });
  }

  /** A receiver whose URL stays keeps what waits for it, which is then signed with its new secret. */
  configure(all: WebhookSettings[]): void {
    const former = new Set(this.#receivers);
    this.#receivers = all.map((settings, index) => {
      const name = `webhooks.${index}`;
      const kept = [...former].find((receiver) => receiver.settings.url.sensitive === settings.url.sensitive);
      if (kept && former.delete(kept)) return Object.assign(kept, { name, settings });
      const removed = new AbortController();
      setMaxListeners(0, removed.signal);
      return { name, settings, waiting: { messages: 0, bytes: 0 }, turns: new Semaphore(1), removed, isFailing: false };
    });
    for (const { removed } of former) removed.abort();
  }

  /** What has had no first attempt within `graceMs` is recorded as lost, as is what waits for another. */
  async close(graceMs: number): Promise<void> {
    await Promise.race([Promise.all(this.#receivers.map(({ turns }) => turns.run(async () => {}))), pause(graceMs)]);
    this.configure([]);
    await Promise.all(this.#deliveries);
  }

  async #deliver(receiver: Receiver, event: AuditEvent, { seq, at }: { seq: number; at: number }): Promise<void> {
    const { type, project = null, sandbox = null, actor = null, message, details = {} } = event;
    const data = { id: seq, server: this.#parts.publicUrl(), project, sandbox, actor, message, details };
    const body = JSON.stringify({ type, timestamp: new Date(at).toISOString(), data });
    const { waiting } = receiver;
    waiting.messages++;
    waiting.bytes += body.length;
    const isFull = waiting.messages > MAX_WAITING.messages || waiting.bytes > MAX_WAITING.bytes;
    const problem = isFull ? 'too much is waiting for it' : await this.#sendWithRetries(receiver, body);
    waiting.messages--;
    waiting.bytes -= body.length;
    if (!problem) return;
    const loss = `${receiver.name} was not told of entry ${seq} (${type}): ${problem}`;
    const lost = { type: 'webhook.lost', message: loss, details: { entry: seq } } as const;
    this.#parts.audit.noteRepeatable(lost, receiver.name, LOSSES_IN_FULL);
  }

  /** Gives the reason if it gives up. */
  async #sendWithRetries(receiver: Receiver, body: string): Promise<string | undefined> {
    const id = `msg_${randomHex(32)}`;
    const { signal } = receiver.removed;
    for (let attempt = 0; ; attempt++) {
      const problem = await receiver.turns.run(() => this.#send(receiver, id, body));
      const delayMs = RETRY_AFTER_MS[attempt];
      if (!problem || delayMs === undefined) return problem;
      await pause(delayMs, signal);
      if (signal.aborted) return 'it was removed, or the server stopped';
    }
  }

  async #send(receiver: Receiver, id: string, body: string): Promise<string | undefined> {
    const { url, secret } = receiver.settings;
    const { signal } = receiver.removed;
    const headers = { 'Content-Type': 'application/json', ...signatureHeaders(secret, id, Date.now(), body) };
    try {
      await this.#parts.post({ url: url.sensitive, headers, body, timeoutMs: TIMEOUT_MS, signal }, requireSuccess);
      receiver.isFailing = false;
      return undefined;
    } catch (error) {
      if (!receiver.isFailing && !signal.aborted) this.#parts.log(`${receiver.name} did not take a message`, error);
      receiver.isFailing = true;
      return (error as Error).message;
    }
  }
}
