import { type Ports, portsOf } from './destination.ts';
import { HostIndex } from './host-index.ts';
import { entryOf, oncePer } from './memo.ts';
import type { Rule } from './network.ts';
import { PathIndex } from './path-index.ts';

/** Rules that differ only in their paths, so that thousands of them are looked at as one. */
export interface Bundle {
  /** The first of them. */
  rule: Rule;
  ports: Ports;
  paths?: PathIndex<Rule>;
}

export const isPreset = ({ label }: Rule): boolean => label.startsWith('preset:');

/** Whether the gate must read requests to keep this rule. */
export function readsRequests({ methods, paths, credential, downloadOnly, answer }: Rule): boolean {
  return Boolean(methods || paths || credential || downloadOnly || answer);
}

function kindOf(rule: Rule): string {
  const { label, ports, paths, credential, answer, ...rest } = rule;
  return JSON.stringify([rest, isPreset(rule) && label, paths ? [!credential, !answer] : { credential, answer }]);
}

/** The bundles of one pattern of hosts. */
interface Group {
  all: Bundle[];
  /** The first few of each kind, and all that have a span of ports. The rest are in `byPort`. */
  common: Bundle[];
  byPort: Map<number, Bundle[]>;
}

const COMMON_OF_A_KIND = 8;

const indexOf = oncePer((rules: Rule[]) => {
  const index = new HostIndex<Group>();
  const kinds = new Map<string, Map<string, Bundle>>();
  for (const rule of rules) {
    const kind = entryOf(kinds, kindOf(rule), () => new Map<string, Bundle>());
    const { paths } = entryOf(kind, JSON.stringify(rule.ports), () => {
      const bundle = { rule, ports: portsOf(rule), paths: rule.paths && new PathIndex<Rule>() };
      const group = index.at(rule.host, () => ({ all: [], common: [], byPort: new Map() }));
      group.all.push(bundle);
      if (kind.size < COMMON_OF_A_KIND || bundle.ports.some(([first, last]) => first < last)) group.common.push(bundle);
      else for (const [port] of bundle.ports) entryOf(group.byPort, port, () => []).push(bundle);
      return bundle;
    });
    const asks = { surely: rule.verdict !== 'deny', possibly: rule.verdict !== 'allow' };
    for (const path of rule.paths ?? []) paths?.add(path, rule, asks);
  }
  return index;
});

/**
 * The rules that cover all of a host or pattern, those for the fewest hosts first. Given a port, it may leave out
 * rules for other ports, but never all of a kind.
 */
export function rulesFor(rules: Rule[], host: string, port?: number): Bundle[] {
  const groups = indexOf(rules).covering(host);
  return groups.flatMap(({ all, common, byPort }) => (port ? common.concat(byPort.get(port) ?? []) : all));
}
