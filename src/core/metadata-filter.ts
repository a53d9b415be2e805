/** Pairs, not an object, in which a repeated key or `__proto__` would vanish and so widen what is selected. */
export type MetadataFilter = [key: string, value: string][];

export function matchesMetadata(metadata: Record<string, unknown> | undefined, filter: MetadataFilter): boolean {
  return filter.every(([key, value]) => metadata?.[key] === value);
}
