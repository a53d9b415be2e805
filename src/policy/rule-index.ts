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
  const { label, paths, credential, answer, ...rest } = rule;
  return JSON.stringify([rest, isPreset(rule) && label, paths ? [!credential, !answer] : { credential, answer }]);
}

const indexOf = oncePer((rules: Rule[]) => {
  const index = new HostIndex<Bundle[]>();
  const bundles = new Map<string, Bundle>();
  for (const rule of rules) {
    const { paths } = entryOf(bundles, kindOf(rule), () => {
      const bundle = { rule, ports: portsOf(rule), paths: rule.paths && new PathIndex<Rule>() };
      index.at(rule.host, () => []).push(bundle);
      return bundle;
    });
    const asks = { surely: rule.verdict !== 'deny', possibly: rule.verdict !== 'allow' };
    for (const path of rule.paths ?? []) paths?.add(path, rule, asks);
  }
  return index;
});

/** The rules that cover all of a host or pattern, on whatever port. Those for the fewest hosts come first. */
export function rulesFor(rules: Rule[], host: string): Bundle[] {
  return indexOf(rules).covering(host).flat();
}
