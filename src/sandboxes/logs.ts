import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Caller, requireRole } from '../access/caller.ts';
import { type AuditRecord, queryAudit } from '../audit/query.ts';
import { StockadeError } from '../core/errors.ts';
import type { Store } from '../store/store.ts';

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export interface LogEntry {
  id: number;
  atMs: number;
  level: LogLevel;
  type: string;
  message: string;
}

export interface LogFilter {
  fromMs?: number;
  untilMs?: number;
  after?: number;
  newestFirst?: boolean;
  minLevel?: LogLevel;
  search?: string;
  limit: number;
}

const PAGE = 500;

export function levelOf({ type, details, erasedBy }: AuditRecord): LogLevel {
  if (type === 'sandbox.end' && !erasedBy)
    return ['killed', 'lifetime'].includes(details.reason as string) ? 'info' : 'error';
  if (type === 'sandbox.pause' && !erasedBy && details.memory === 'lost') return 'warn';
  if (
    /^(refusal|alert|sandbox\.(limit|freeze)|network\.(deny|violation|limit|close)|approval\.deny|memory\.refuse)$/.test(
      type,
    )
  )
    return 'warn';
  return ['file.inspect', 'command.input', 'network.end'].includes(type) ? 'debug' : 'info';
}

/** Throws unless the caller may read this sandbox's log. */
export async function requireLog(store: Store, caller: Caller, sandbox: string): Promise<void> {
  requireRole(caller, 'runner', 'admin');
  if ((await queryAudit(store, { project: caller.project, sandbox, limit: 1 })).length === 0)
    throw new StockadeError('not_found', `The sandbox ${sandbox.slice(0, 64)} was not found`);
}

/** A sandbox's log is its part of the audit log, so it outlives the sandbox and the guest cannot write to it. */
export async function sandboxLogs(
  store: Store,
  caller: Caller,
  sandbox: string,
  filter: LogFilter,
): Promise<LogEntry[]> {
  await requireLog(store, caller, sandbox);
  const { minLevel = 'debug', search = '', limit, ...range } = filter;
  const scope = { project: caller.project, sandbox };
  const entries: LogEntry[] = [];
  for (let after = range.after; entries.length < limit; await nextTurn()) {
    const records = await queryAudit(store, { ...scope, ...range, after, limit: PAGE });
    for (const record of records) {
      const { id, atMs, type } = record;
      const message = record.erasedBy ? `(${type}: erased)` : record.message;
      const level = levelOf(record);
      if (LOG_LEVELS.indexOf(level) >= LOG_LEVELS.indexOf(minLevel) && message.includes(search))
        entries.push({ id, atMs, level, type, message });
    }
    if (records.length === 0) break;
    after = records.at(-1)?.id;
  }
  return entries.slice(0, limit);
}
