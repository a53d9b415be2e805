import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import type { AuditLog } from '../../audit/audit-log.ts';
import { clip } from '../../audit/event.ts';
import type { GuestCall } from '../../channel/guest-call.ts';
import type { CodeContext, InInterpreter, KernelEnd } from '../../channel/interpreter-calls.ts';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes, MiB } from '../../core/units.ts';
import type { Commands, LimitWatch } from '../commands.ts';
import type { Guests, Visit } from '../guests.ts';
import { defaultUserOf, type Sandbox } from '../sandbox.ts';
import { eventOf } from '../sandbox-events.ts';
import { describeKernelEnd } from './kernel-ends.ts';
import { type CellError, type CellEvent, cellError, type Held, KernelLines } from './kernel-lines.ts';

/** Of one cell. Clients keep all of it in memory. */
const MAX_BYTES = { text: 16 * MiB, all: 64 * MiB };
/** What an event counts for beyond its content, so that a flood of empty ones ends too. */
const EVENT_BYTES = 16;
const MAX_WATCHED_CONTEXTS = 256;
const ALIASES = new Map(Object.entries({ py: 'python', js: 'javascript', ts: 'typescript', sh: 'bash' }));

export const languageName = z
  .string()
  .trim()
  .toLowerCase()
  .regex(/^[\w.+#-]{1,64}$/, { error: 'expected the name of a language or of a Jupyter kernel' })
  .transform((name) => ALIASES.get(name) ?? name);

export const contextId = z.string().regex(/^[\w.+#-]{1,128}$/, { error: 'expected the id of a context' });

export interface CellRequest {
  code: string;
  /** With neither, it runs in Python's default context. */
  context?: string;
  language?: string;
  env?: Record<string, string>;
}

/** What is kept of a sandbox between its cells. */
interface Memory extends Held {
  /** By context, since the start of its last cell. A kernel may end between two. */
  limits: Map<string, LimitWatch>;
}

function inInterpreter({ sandbox: { record } }: Visit): InInterpreter {
  return { user: defaultUserOf(record), workdir: record.environment.workdir };
}

/** The code interpreter. It records each cell, bounds what comes back, and explains the end of a kernel. */
export class Cells {
  readonly #parts: { guests: Guests; commands: Commands; audit: AuditLog };
  readonly #memories = new WeakMap<Sandbox, Memory>();

  constructor(parts: { guests: Guests; commands: Commands; audit: AuditLog }) {
    this.#parts = parts;
  }

  /**
   * Resolves when the cell is in its context's queue. All that goes wrong with it or its kernel is then an event, and the
   * events throw only if the sandbox stops. The visit's signal interrupts it, and so does leaving them.
   */
  async run(visit: Visit, { code, context, language, env = {} }: CellRequest): Promise<AsyncGenerator<CellEvent>> {
    if (context !== undefined && language !== undefined)
      throw new StockadeError('invalid_argument', 'A cell has a context or a language, not both');
    const target = context === undefined ? { language: language ?? 'python' } : { context };
    const limits = this.#parts.commands.watchLimits(visit.sandbox);
    const request = { ...inInterpreter(visit), target, code, env };
    const call = await this.#parts.guests.call(visit, 'execute', request);
    const first = await call.opening();
    if (first.type !== 'queued') return call.violation('a cell began before it was queued');
    return this.#recorded(
      visit.sandbox,
      request,
      first.context,
      this.#events(visit.sandbox, call, first.context.id, limits),
    );
  }

  async contexts(visit: Visit): Promise<CodeContext[]> {
    return (await (await this.#parts.guests.call(visit, 'contexts', inInterpreter(visit))).result()).contexts;
  }

  async createContext(visit: Visit, { language = 'python', cwd }: Partial<CodeContext>): Promise<CodeContext> {
    const request = { ...inInterpreter(visit), id: randomUUID(), language, cwd };
    return (await this.#started(visit, this.#parts.guests.call(visit, 'createContext', request))).context;
  }

  async restartContext(visit: Visit, id: string): Promise<void> {
    await this.#started(visit, this.#parts.guests.call(visit, 'restartContext', { ...inInterpreter(visit), id }));
  }

  async removeContext(visit: Visit, id: string): Promise<void> {
    await (await this.#parts.guests.call(visit, 'removeContext', { ...inInterpreter(visit), id })).result();
  }

  async #started<R extends { ended?: KernelEnd }>(visit: Visit, call: Promise<{ result(): Promise<R> }>): Promise<R> {
    const limits = this.#parts.commands.watchLimits(visit.sandbox);
    const result = await (await call).result();
    if (result.ended) throw new StockadeError('unsupported', await this.#explain(visit.sandbox, result.ended, limits));
    return result;
  }

  async *#events(
    sandbox: Sandbox,
    call: GuestCall<'execute'>,
    context: string,
    limits: LimitWatch,
  ): AsyncGenerator<CellEvent> {
    const memory = this.#memories.get(sandbox) ?? { bytes: 0, limits: new Map<string, LimitWatch>() };
    const earlierLimits = memory.limits.get(context);
    if (memory.limits.size > MAX_WATCHED_CONTEXTS) memory.limits.clear();
    memory.limits.set(context, limits);
    this.#memories.set(sandbox, memory);
    const lines = new KernelLines(memory);
    const spent = { text: 0, all: 0 };
    let hasBegun = false;
    try {
      for (let reply = await call.next(); ; reply = await call.next()) {
        let events: Iterable<CellEvent>;
        if (reply.kind === 'done') {
          const { ended } = reply.value;
          if (ended) yield cellError('KernelDiedError', await this.#explainLoss(sandbox, ended, limits));
          return;
        }
        if (reply.kind !== 'message') {
          spent.all += reply.bytes.length;
          events = lines.push(reply.bytes);
        } else if ('text' in reply.value) {
          spent.all += reply.value.text.length;
          events = [reply.value];
        } else if (reply.value.type === 'begun' && !hasBegun) {
          hasBegun = true;
          const { count, lost } = reply.value;
          const why = lost && lost.cause !== 'restarted' && (await this.#explainLoss(sandbox, lost, earlierLimits));
          events = [
            { type: 'begun', count },
            ...(why ? [{ type: 'stderr' as const, text: `stockade: ${why}\n` }] : []),
          ];
        } else return call.violation('a cell began twice');
        for (const event of events) {
          spent.text += EVENT_BYTES + ('text' in event ? event.text.length : 0);
          if (spent.text > MAX_BYTES.text) return yield tooMuch('printed', MAX_BYTES.text);
          yield event;
        }
        if (spent.all > MAX_BYTES.all) return yield tooMuch('gave results of', MAX_BYTES.all);
      }
    } finally {
      lines.release();
      call.close();
    }
  }

  async *#recorded(
    { record }: Sandbox,
    pair: object,
    { id: context, language }: CodeContext,
    events: AsyncGenerator<CellEvent>,
  ): AsyncGenerator<CellEvent> {
    const end = { context, language, count: 0, error: undefined as string | undefined, interrupted: true };
    try {
      for await (const event of events) {
        if (event.type === 'begun') end.count = event.count;
        if (event.type === 'error') end.error = clip(event.name, 100);
        yield event;
      }
      end.interrupted = false;
    } catch (cause) {
      const { code, message } = StockadeError.from(cause);
      if (['sandbox_gone', 'unavailable'].includes(code)) throw cause;
      Object.assign(end, { error: 'KernelError', interrupted: false });
      yield cellError('KernelError', message);
    } finally {
      const how = end.interrupted ? 'was interrupted' : end.error ? `failed with ${end.error}` : 'ended';
      const which = end.count > 0 ? `Cell ${end.count}` : 'A cell that had not begun';
      this.#parts.audit.noteLazily({ ...eventOf(record, 'cell.end', undefined, `${which} ${how}`, end), pair });
    }
  }

  async #explainLoss(sandbox: Sandbox, end: KernelEnd, limits: LimitWatch | undefined): Promise<string> {
    const why = await this.#explain(sandbox, end, limits);
    const hadState = end.complaint === undefined && end.cause !== 'removed';
    return hadState ? `${why}. A new one takes its place, without its variables.` : why;
  }

  async #explain({ record }: Sandbox, end: KernelEnd, limits: LimitWatch | undefined): Promise<string> {
    const limit = end.cause || end.code === 0 ? undefined : await limits?.(end.met);
    if (limit) this.#parts.audit.note(eventOf(record, 'sandbox.limit', undefined, `While a kernel ran, ${limit}`));
    return describeKernelEnd(end, limit);
  }
}

function tooMuch(did: string, limitBytes: number): CellError {
  const value = `The cell was interrupted, because it ${did} more than ${formatBytes(limitBytes)}. Write to a file instead.`;
  return cellError('OutputLimitError', value);
}
