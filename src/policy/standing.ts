import type { Host } from '../core/hostname.ts';
import { ceilingPorts, layerOf } from './caller-layer.ts';
import { ALL_PORTS, hasPort, type Ports, portsBeyond } from './destination.ts';
import type { CallerNetwork, Rule } from './network.ts';
import type { Policy } from './policy.ts';
import { type Space, spaceOf } from './reserved.ts';
import { type Bundle, isPreset, readsRequests, rulesFor } from './rule-index.ts';

/** All that the policy and its caller say about one host. */
export interface Standing {
  host: Host;
  space: Space;
  /** The operator's rules, and those that the caller may add to them. */
  bundles: Bundle[];
  /** Where the caller's `allowOut` names it, which beats the caller's own denials. */
  named: Ports;
  /** The caller's denials, less the ports that it named. */
  narrowed: Bundle[];
  callerRule?: string;
}

/** A caller may add a preset beside other presets, beside a deny, which still wins, and beside a plain `allow: "*"`. */
export function barsPresets({ rule }: Bundle): boolean {
  if (isPreset(rule) || rule.verdict === 'deny') return false;
  return rule.host !== '*' || rule.verdict === 'ask' || readsRequests(rule) || rule.via !== undefined;
}

export function standingOf(policy: Policy, caller: CallerNetwork, host: Host, port?: number): Standing {
  const layer = layerOf(caller);
  const space = spaceOf(host);
  const operators = rulesFor(policy.network, host, port);
  const listed = rulesFor(layer.allowed, host, port);
  const presets = layer.presets.flatMap((name) => {
    const rules = policy.callerPresets[name]?.rules;
    return rules ? rulesFor(rules, host) : operators.filter(({ rule }) => rule.label === `preset:${name}`);
  });
  const named = [...listed, ...presets].flatMap(({ rule, ports }) => (rule.verdict === 'deny' ? [] : ports));

  const bundles = operators.some(barsPresets) ? operators : [...operators, ...presets];
  if (operators.length === 0 && listed.length > 0) {
    const beyond = portsBeyond(ALL_PORTS, ceilingPorts(policy, host));
    bundles.push(...listed.map(({ rule, ports }) => ({ rule, ports: portsBeyond(ports, beyond) })));
  }
  return {
    host,
    space,
    bundles: bundles.filter(({ rule }) => rule.verdict === 'deny' || reaches(rule, space)),
    named,
    narrowed: rulesFor(layer.denied, host).map(({ rule, ports }) => ({ rule, ports: portsBeyond(ports, named) })),
    callerRule: layer.headerRules.covering(host)[0],
  };
}

const isCallers = ({ label }: Rule): boolean => label === 'allowOut';

function reaches(rule: Rule, space: Space): boolean {
  if (space === 'public' || rule.via || rule.answer) return true;
  if (space === 'sealed' || isCallers(rule)) return false;
  return isPreset(rule) ? rule.mayBePrivate === true : spaceOf(rule.host) !== 'public';
}

/** The rules in force on one port. */
export function onPort({ host, bundles }: Standing, port: number): Bundle[] {
  const here = bundles.filter(({ ports }) => hasPort(ports, port));
  if (!here.some(({ rule }) => rule.mayBePrivate)) return here;
  // A preset opens a private mirror for downloads. A wildcard or a caller must not ride in on that and upload.
  return here.filter(
    ({ rule }) => rule.verdict !== 'allow' || isPreset(rule) || (rule.host === host && !isCallers(rule)),
  );
}
