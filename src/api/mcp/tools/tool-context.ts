import type { IncomingMessage } from 'node:http';
import type { ImageContent } from '@modelcontextprotocol/server';
import type { Caller } from '../../../access/caller.ts';
import { StockadeError } from '../../../core/errors.ts';
import { randomHex } from '../../../core/ids.ts';
import { formatDuration } from '../../../core/units.ts';
import type { Cells } from '../../../sandboxes/cells/cells.ts';
import type { Visit } from '../../../sandboxes/guests.ts';
import type { Services } from '../../services.ts';
import type { Workspace } from '../workspace.ts';

export interface CallParts {
  services: Services;
  cells: Cells;
  workspace: Workspace;
  caller: Caller;
  request: IncomingMessage;
}

export interface ToolContext extends CallParts {
  visit: Visit;
}

export interface Outcome {
  text: string;
  images?: ImageContent[];
  isError: boolean;
  /** For a program that reads the result, rather than a model. */
  facts?: { sandbox?: string; exitCode?: number };
}

export const textOutcome = (text: string, isError = false): Outcome => ({ text, isError });

/** A new name in the sandbox, where every policy lets it write. */
export const scratchPath = (kind: string): string => `/tmp/${kind}-${randomHex(8)}.txt`;

/** Gives `work` a visit that also ends after `limitMs`, with a `timeout` error. */
export async function forAtMost<T>(limitMs: number, visit: Visit, work: (visit: Visit) => Promise<T>): Promise<T> {
  const over = new AbortController();
  const cancel = (): void => over.abort(visit.signal.reason);
  const expire = (): void =>
    over.abort(new StockadeError('timeout', `The sandbox did not finish in ${formatDuration(limitMs)}`));
  visit.signal.throwIfAborted();
  visit.signal.addEventListener('abort', cancel);
  const timer = setTimeout(expire, limitMs);
  try {
    return await work({ ...visit, signal: over.signal });
  } finally {
    clearTimeout(timer);
    visit.signal.removeEventListener('abort', cancel);
  }
}
