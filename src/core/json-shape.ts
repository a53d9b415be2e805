export type JsonObject = Record<string, unknown>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** It goes no deeper than `maxDepth` itself. */
export function isNestedPast(value: unknown, maxDepth: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return maxDepth === 0 || Object.values(value).some((inner) => isNestedPast(inner, maxDepth - 1));
}

/** Every key and value inside, at any depth. Bound the depth first. */
export function* entriesWithin(value: unknown): Generator<[key: string, value: unknown]> {
  if (typeof value !== 'object' || value === null) return;
  for (const entry of Object.entries(value)) {
    yield entry;
    yield* entriesWithin(entry[1]);
  }
}

/** The same text for the same value, whatever the order of its keys. */
export function sortedJson(value: unknown, indent?: number): string {
  const sorted = (_: string, inner: unknown): unknown =>
    isObject(inner) ? Object.fromEntries(Object.entries(inner).sort(([a], [b]) => (a < b ? -1 : 1))) : inner;
  return JSON.stringify(value, sorted, indent);
}
