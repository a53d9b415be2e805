/** Marks a value of the config that must reach no log, store or reply. It stays plain data. */
export interface Sensitive {
  sensitive: string;
}

/** A copy that is fit to record. */
export function redacted(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value, (key, inner) => (key === 'sensitive' ? '(hidden)' : inner)));
}
