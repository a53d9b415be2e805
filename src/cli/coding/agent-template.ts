import type { Plan } from '../../dockerfile/plan.ts';
import { buildTemplate } from '../building/build-template.ts';
import type { ServerOptions } from '../find-server.ts';
import type { AgentKind } from './agent-kind.ts';

const SCRATCH = '/var/cache/agent-install';

/** Gives the reference of `base` with the agent in it. Only an exact version can be taken from the cache. */
export async function agentTemplate(kind: AgentKind, version: string, { dataDir }: ServerOptions): Promise<string> {
  const install = `npm install --global ${kind.npmPackage}@${version}`;
  // npm passes over a platform's package that it cannot fetch, so the program is tried before the step is kept.
  const command = [
    `${install} --cache ${SCRATCH} --no-fund --no-audit --no-update-notifier`,
    `HOME=${SCRATCH} ${kind.program} --version`,
    `rm -rf ${SCRATCH}`,
  ].join(' && ');
  const force = !/^\d+\.\d+\.\d+/.test(version);
  const steps = [{ type: 'run', command, user: 'root', force, label: `RUN ${install}` } as const];
  const plan: Plan = { stages: [{ source: { type: 'template', reference: 'base' }, label: 'FROM base', steps }] };
  return (await buildTemplate(() => ({ plan: () => plan }), {}, { dataDir, quietIfCached: true })).reference;
}
