import { asCallerMeans, type Destination, type Ports, parseDestination, parsePreset } from './destination.ts';
import { HostIndex } from './host-index.ts';
import { oncePer } from './memo.ts';
import type { CallerNetwork, PresetName, Rule } from './network.ts';
import type { Policy } from './policy.ts';
import { rulesFor } from './rule-index.ts';

/** A caller's lists, as rules. */
interface CallerLayer {
  allowed: Rule[];
  denied: Rule[];
  presets: PresetName[];
  /** The keys of its `rules`, as it wrote them. */
  headerRules: HostIndex<string>;
}

function asRule(verdict: 'allow' | 'deny', label: string, destination: Destination): Rule {
  return { verdict, label, ...asCallerMeans(destination, verdict) };
}

export const layerOf = oncePer((caller: CallerNetwork): CallerLayer => {
  const layer: CallerLayer = { allowed: [], denied: [], presets: [], headerRules: new HostIndex() };
  for (const entry of caller.allowOut ?? []) {
    const parsed = parsePreset(entry) ?? parseDestination(entry);
    if ('host' in parsed) layer.allowed.push(asRule('allow', 'allowOut', parsed));
    else if ('preset' in parsed && !layer.presets.includes(parsed.preset)) layer.presets.push(parsed.preset);
  }
  if (caller.allowInternetAccess === false) layer.denied.push(asRule('deny', 'allowInternetAccess', { host: '*' }));
  for (const entry of caller.denyOut ?? []) {
    const parsed = parseDestination(entry);
    layer.denied.push(asRule('deny', 'denyOut', 'host' in parsed ? parsed : { host: '*' }));
  }
  for (const key of Object.keys(caller.rules ?? {})) {
    const parsed = parseDestination(key);
    if ('host' in parsed) layer.headerRules.at(parsed.host, () => key);
  }
  return layer;
});

const ceilingOf = oncePer((entries: string[]) =>
  entries
    .map(parseDestination)
    .flatMap((parsed) => ('host' in parsed ? asRule('allow', 'callerMayAllow', parsed) : [])),
);

/** The ports on which `callerMayAllow` covers all of a host or pattern. */
export function ceilingPorts(policy: Policy, host: string): Ports {
  return rulesFor(ceilingOf(policy.callerMayAllow), host).flatMap(({ ports }) => ports);
}
