import { portsOf, sharePort } from './destination.ts';
import { HostIndex } from './host-index.ts';
import { entryOf } from './memo.ts';
import type { Rule } from './network.ts';
import { PathIndex } from './path-index.ts';

export interface Conflict {
  rule: Rule;
  other: Rule;
  key: 'credential' | 'via';
}

const MAX_CONFLICTS = 20;

/** Rules that one request could match, and that would send it with different credentials or to different places. */
export function conflictsAmong(rules: Rule[]): Conflict[] {
  return [...conflictsOn('credential', rules), ...conflictsOn('via', rules)];
}

function conflictsOn(key: Conflict['key'], all: Rule[]): Conflict[] {
  const values = new Map(all.filter((rule) => rule[key]).map((rule) => [rule, JSON.stringify(rule[key])]));
  if (new Set(values.values()).size < 2) return [];
  // A connection has one destination, so `via` must agree whatever the request.
  const scopeOf = (rule: Rule): Pick<Rule, 'paths' | 'methods'> => (key === 'via' ? {} : rule);
  const index = new HostIndex<PathIndex<Rule>>();
  const seen = new Map<string, Rule>();
  const rules = [...values.keys()].filter((rule) => {
    const { paths, methods } = scopeOf(rule);
    return entryOf(seen, JSON.stringify([rule.host, rule.ports, paths, methods, rule[key]]), () => rule) === rule;
  });
  for (const rule of rules) {
    const paths = index.at(rule.host, () => new PathIndex());
    for (const path of scopeOf(rule).paths ?? ['/**']) paths.add(path, rule, { surely: true, possibly: false });
  }

  const conflicts: Conflict[] = [];
  for (const rule of rules) {
    const { paths = ['/**'], methods } = scopeOf(rule);
    const other = index
      .covering(rule.host)
      .flatMap((others) => paths.flatMap((path) => others.overlapping(path)))
      .find(
        (other) =>
          values.get(other) !== values.get(rule) &&
          sharePort(portsOf(rule), portsOf(other)) &&
          (methods?.some((method) => other.methods?.includes(method) ?? true) ?? true),
      );
    if (!other || conflicts.some((known) => known.rule === other && known.other === rule)) continue;
    if (conflicts.push({ rule, other, key }) === MAX_CONFLICTS) break;
  }
  return conflicts;
}
