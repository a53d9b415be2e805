import type { Config } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';
import type { Policy } from '../policy/policy.ts';
import { type Caller, mayPick } from './caller.ts';
import type { Project } from './projects.ts';

export function findPolicy({ policies, path }: Config, name: string): Policy {
  const policy = policies.find((candidate) => candidate.name === name);
  if (policy) return policy;

  throw new StockadeError('invalid_argument', `There is no policy "${name}"`, {
    hint: `Define it in ${path}, and run "stockade reload".`,
  });
}

export function defaultPolicyOf(config: Config, project: Project, { defaultPolicy }: Caller): string {
  return defaultPolicy ?? project.defaultPolicy ?? config.defaultPolicy;
}

/** A caller gets its default, or picks a policy that its key may use. */
export function choosePolicy(config: Config, project: Project, caller: Caller, wanted: string | undefined): Policy {
  const fallback = defaultPolicyOf(config, project, caller);
  const policy = findPolicy(config, wanted ?? fallback);
  if (policy.name === fallback || mayPick(caller, policy.name)) return policy;
  throw new StockadeError('denied', `This key may not use the policy "${policy.name}"`, {
    hint: `It may use ${[...new Set([fallback, ...caller.policies])].join(', ')}. An admin can make one that may: stockade keys create --policy ${policy.name}`,
  });
}
