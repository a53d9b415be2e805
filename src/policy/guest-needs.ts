import { layerOf } from './caller-layer.ts';
import type { CallerNetwork, ClientSettings } from './network.ts';
import type { Policy } from './policy.ts';
import { readsRequests } from './rule-index.ts';

export function mergeClients(all: ClientSettings[]): ClientSettings {
  return {
    env: Object.assign({}, ...all.map(({ env }) => env)),
    files: Object.assign({}, ...all.map(({ files }) => files)),
  };
}

/** What a guest must be given for its policy to work: the settings of its presets, and whether to trust the gate's CA. */
export function guestNeeds(policy: Policy, caller: CallerNetwork): ClientSettings & { trustGate: boolean } {
  const presets = layerOf(caller).presets.flatMap((name) => policy.callerPresets[name] ?? []);
  const trustGate =
    policy.unmatched === 'ask' ||
    Object.keys(caller.rules ?? {}).length > 0 ||
    [policy.network, ...presets.map(({ rules }) => rules)].some((rules) =>
      rules.some((rule) => rule.verdict === 'ask' || readsRequests(rule)),
    );
  return { ...mergeClients([policy.clients, ...presets.map(({ clients }) => clients)]), trustGate };
}
