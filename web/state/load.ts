import { useEffect, useState } from 'preact/hooks';
import { StockadeError } from '../../src/core/errors.ts';
import { admin, type Call } from '../api/call.ts';

const HIDDEN_POLL_MS = 30_000;
const CHANGED = 'stockade:changed';

export const LIVE_MS = 2000;
export const SLOW_MS = 10_000;

export interface Loaded<T> {
  /** The last that came, which stays while more is fetched. */
  data?: T;
  error?: StockadeError;
}

/** Has all that is polled fetched again. */
export const refresh = (): void => void dispatchEvent(new Event(CHANGED));

/** Runs `task` until `key` changes or the component goes. */
export function useTask(task: (signal: AbortSignal) => unknown, key: unknown): void {
  useEffect(() => {
    const controller = new AbortController();
    task(controller.signal);
    return () => controller.abort();
  }, [JSON.stringify(key)]);
}

function untilDue(everyMs: number, wasChanged: () => boolean, signal: AbortSignal): Promise<void> {
  if (wasChanged()) return Promise.resolve();
  const over = new AbortController();
  const options = { signal: AbortSignal.any([signal, over.signal]) };
  return new Promise<unknown>((due) => {
    setTimeout(due, document.hidden ? Math.max(everyMs, HIDDEN_POLL_MS) : everyMs);
    addEventListener(CHANGED, due, options);
    document.addEventListener('visibilitychange', due, options);
  }).then(() => over.abort());
}

/** It polls, since a browser gives all tabs of one origin six connections, which streams would use up. */
export function useLoad<T>(fetch: (signal: AbortSignal) => Promise<T>, key: unknown, everyMs?: number): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useTask(
    async (signal) => {
      let isChanged = false;
      addEventListener(CHANGED, () => (isChanged = true), { signal });
      while (!signal.aborted) {
        isChanged = false;
        const next = await fetch(signal).then(
          (data) => ({ data, error: undefined }),
          (cause: unknown) => ({ data: undefined, error: StockadeError.from(cause) }),
        );
        if (signal.aborted) return;
        const mayPass = next.error?.code === 'unavailable';
        setLoaded(({ data }) => (mayPass ? { ...next, data } : next));
        // A refusal is recorded each time, so it is not asked for again.
        if (everyMs === undefined || ['denied', 'invalid_argument'].includes(next.error?.code ?? '')) return;
        await untilDue(everyMs, () => isChanged, signal);
      }
    },
    [key, everyMs],
  );
  return loaded;
}

export function useAdmin<T>(route: string, everyMs?: number, query?: Call['query']): Loaded<T> {
  return useLoad((signal) => admin<T>('GET', route, { query, signal }), [route, query], everyMs);
}
