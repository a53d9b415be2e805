import { setImmediate as nextTurn } from 'node:timers/promises';

const SLICE = 500;

/** Gives a long list a little at a time, and lets the event loop turn in between. A short one costs no turn. */
export async function* slicesOf<T>(items: T[]): AsyncGenerator<T[]> {
  for (let from = 0; from < items.length; from += SLICE) {
    if (from > 0) await nextTurn();
    yield items.slice(from, from + SLICE);
  }
}

/** Like `Promise.all` over a map, but it begins the tasks a slice at a time. One that hangs keeps no other waiting. */
export async function forAll<T>(items: T[], task: (item: T) => unknown): Promise<void> {
  const begun: Promise<unknown>[] = [];
  const begin = (slice: T[]): void => {
    const all = Promise.all(slice.map(task));
    all.catch(() => {});
    begun.push(all);
  };
  begin(items.slice(0, SLICE));
  for await (const slice of slicesOf(items.slice(SLICE))) begin(slice);
  await Promise.all(begun);
}
