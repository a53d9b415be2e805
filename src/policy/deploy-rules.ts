import type { Decision, Policy } from './policy.ts';

/** To put a version behind a deployment's address, where it outlasts `limits.lifetime`. */
export type DeployAction = { type: 'deploy' };

export function decideDeploy({ name: policy, deploy }: Policy): Decision {
  const settle = (verdict: Decision['verdict'], reason: string): Decision => ({
    verdict,
    policy,
    rule: 'deploy',
    reason,
  });
  if (deploy === 'allow') return settle('allow', `Policy "${policy}" allows deploying`);
  if (deploy === 'ask') return settle('ask', `Policy "${policy}" has a person approve each deploy`);
  return settle('deny', `Deploying is denied by policy "${policy}". To permit it, use a policy with:  deploy: allow`);
}
