import type { Login } from './registry.ts';

/**
 * The first login in a netrc file, or in apt's auth.conf, whose machine `matches`. A `default` entry is never used: it
 * is not a login to a registry, and would go to the public ones.
 */
export function netrcLogin(text: string, matches: (machine: string) => boolean): Login | undefined {
  const tokens = (text.replace(/^[ \t]*#.*/gm, '').match(/"(?:[^"\\\n]|\\.){0,8192}"(?!\S)|\S+/g) ?? [])
    .map((token) => (/^".*"$/.test(token) ? token.slice(1, -1).replace(/\\(.)/g, '$1') : token))
    .values();
  const entries: Map<string, string>[] = [];
  for (const token of tokens) {
    if (token === 'machine' || token === 'default') entries.push(new Map());
    if (/^(machine|login|password|account)$/.test(token)) entries.at(-1)?.set(token, tokens.next().value ?? '');
  }
  const entry = entries.find((fields) => fields.size > 1 && matches(fields.get('machine') ?? ''));
  return entry && { as: 'basic', value: `${entry.get('login') ?? ''}:${entry.get('password') ?? ''}` };
}
