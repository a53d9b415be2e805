import { formatEndpoint, parseHost } from '../core/hostname.ts';
import type { Attempt } from '../gate/outside.ts';
import { decide } from '../policy/decide.ts';
import { type CallerNetwork, type NetworkAction, PRESET_NAMES } from '../policy/network.ts';
import type { SandboxRecord } from './sandbox.ts';

/** Entries of `allowOut` that the caller may give, with any one of which this attempt would not have been denied. */
export function allowHint({ policy, network }: SandboxRecord, attempt: Partial<Attempt>): string[] {
  const { port, method, path: target = '/', tls = false } = attempt;
  const host = parseHost(attempt.host ?? '');
  if (!host) return [];
  const actionOf = (caller: CallerNetwork): NetworkAction => {
    if (port === undefined) return { type: 'resolve', caller, host };
    if (method === undefined) return { type: 'connect', caller, host, port };
    return { type: 'request', caller, host, port, tls, method, target, hasBody: !/^(GET|HEAD)$/.test(method) };
  };
  const isDenied = (action: NetworkAction): boolean => decide(policy, action).verdict === 'deny';
  // Something else denied it, such as the address that the name led to.
  if (!isDenied(actionOf(network))) return [];
  const entry = port === undefined ? host : formatEndpoint({ host, port }, port === 80 ? 80 : 443);
  const wouldDo = (candidate: string): boolean => {
    const caller = { ...network, allowOut: [...(network.allowOut ?? []), candidate] };
    return !isDenied(actionOf(caller)) && !isDenied({ type: 'set-network', caller });
  };
  // A preset only downloads, so it is the narrower advice. One mirror may serve several.
  const presets = PRESET_NAMES.map((name) => `preset:${name}`).filter(wouldDo);
  return presets.length > 0 ? presets : [entry].filter(wouldDo);
}
