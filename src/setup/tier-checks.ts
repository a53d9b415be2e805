import type { Config } from '../config/config.ts';
import { describeVersions, findRuntime, KERNEL_TIERS, THIS_HOST, tierProblem } from '../core/tier-runtimes.ts';
import { type Check, warning } from './host-checks.ts';

export const EMULATION_WARNING = 'microVMs are emulated, which is slow and is no security boundary';
export const EMULATION_FIX = 'Outside tests, take host.emulateMicrovms out of the config.';

/** A tier that cannot be had is a failure if the default policy needs it, and a warning if another does. */
export function checkTiers(
  { host, policies, defaultPolicy }: Config,
  facts = THIS_HOST,
  runtimeOf = findRuntime,
): Check[] {
  return KERNEL_TIERS.map((tier) => {
    const id = `tier:${tier}`;
    const problem = tierProblem(tier, host, facts);
    if (!problem) {
      const runtime = runtimeOf(tier);
      const found = runtime ? describeVersions(runtime) : 'installed';
      if (tier === 'microvm' && host.emulateMicrovms)
        return warning(id, `${found}; ${EMULATION_WARNING}`, EMULATION_FIX);
      return { id, ok: true, found, fix: '' };
    }
    const { cause, fix } = problem;
    const users = policies.filter((policy) => policy.tier === tier).map(({ name }) => name);
    if (users.length === 0) return { id, ok: true, found: `no policy uses it, and ${cause}`, fix };
    const found = `${cause}, so sandboxes are refused under ${users.join(', ')}`;
    return users.includes(defaultPolicy) ? { id, ok: false, found, fix } : warning(id, found, fix);
  });
}
