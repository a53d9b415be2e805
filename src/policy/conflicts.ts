import { portsOf, sharePort } from './destination.ts';
import { HostIndex } from './host-index.ts';
import type { Rule } from './network.ts';
import { type Effort, PathIndex } from './path-index.ts';

interface Conflict {
  rule: Rule;
  key: 'credential' | 'via';
  message: string;
}

const MAX_CONFLICTS = 20;
const MAX_STEPS = 2_000_000;

/** Rules that one request could match, and that would send it with different credentials or to different places. */
export function conflictsAmong(rules: Rule[]): Conflict[] {
  return [...conflictsOn('credential', rules), ...conflictsOn('via', rules)];
}

function* conflictsOn(key: Conflict['key'], all: Rule[]): Generator<Conflict> {
  const values = new Map(all.filter((rule) => rule[key]).map((rule) => [rule, JSON.stringify(rule[key])]));
  // A connection has one destination, so `via` must agree whatever the request.
  const scopeOf = (rule: Rule): Pick<Rule, 'paths' | 'methods'> => (key === 'via' ? {} : rule);
  const hosts = new HostIndex<{ paths: PathIndex<Rule>; values: Set<string> }>();
  for (const [rule, value] of values) {
    const host = hosts.at(rule.host, () => ({ paths: new PathIndex(), values: new Set() }));
    host.values.add(value);
    for (const path of scopeOf(rule).paths ?? ['/**']) host.paths.add(path, rule, { surely: true, possibly: false });
  }

  const effort: Effort = { steps: 0 };
  const reported = new Map<Rule, Rule>();
  for (const [rule, value] of values) {
    const { paths = ['/**'], methods } = scopeOf(rule);
    const disagrees = (other: Rule): boolean =>
      values.get(other) !== value &&
      sharePort(portsOf(rule), portsOf(other)) &&
      (methods?.some((method) => other.methods?.includes(method) ?? true) ?? true);
    const rivals = hosts.covering(rule.host).filter((host) => host.values.size > 1 || !host.values.has(value));
    for (const path of paths) {
      const near = rivals.flatMap((host) => host.paths.overlapping(path, effort));
      effort.steps += near.length;
      if (effort.steps > MAX_STEPS) {
        const message = `too many rules of this host differ in ${key} to be compared; give each its own start of a path`;
        return yield { rule, key, message };
      }
      const other = near.find(disagrees);
      if (!other || reported.get(other) === rule) continue;
      const what = key === 'via' ? 'hosts and ports' : 'requests';
      yield {
        rule,
        key,
        message: `${other.label} matches some of the same ${what} with another ${key}; make them agree, or keep them apart`,
      };
      if (reported.set(rule, other).size === MAX_CONFLICTS) return;
      break;
    }
  }
}
