import type { CallerNetwork, ClientSettings } from './network.ts';
import type { Policy } from './policy.ts';

/** What a guest must be given for its policy to work: the settings of its presets, and whether to trust the gate's CA. */
export function guestNeeds(_policy: Policy, _caller: CallerNetwork): ClientSettings & { trustGate: boolean } {
  return { env: {}, files: {}, trustGate: false };
}
