export type Defer = (step: () => unknown) => void;

/** Runs `body`, then all that it deferred, last first. A step that fails stops no other, and is thrown afterwards. */
export async function scoped<T>(body: (defer: Defer) => Promise<T>): Promise<T> {
  const steps: (() => unknown)[] = [];
  const failures: unknown[] = [];
  const note = (error: unknown): void => void failures.push(error);
  const result = await body((step) => void steps.push(step)).catch(note);
  for (const step of steps.reverse()) await Promise.resolve().then(step).catch(note);
  if (failures.length > 1) throw new AggregateError(failures, 'Cleaning up failed too');
  if (failures.length === 1) throw failures[0];
  return result as T;
}
