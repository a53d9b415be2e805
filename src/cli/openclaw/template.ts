import { readFileSync } from 'node:fs';
import { StockadeError } from '../../core/errors.ts';
import { OPENCLAW } from '../../core/openclaw.ts';
import type { Plan, Step } from '../../dockerfile/plan.ts';
import { buildTemplate } from '../building/build-template.ts';
import { savedLogin } from '../building/registry-logins.ts';
import type { ServerOptions } from '../find-server.ts';

export interface TemplateOptions extends ServerOptions {
  release: string;
  nodeImage: string;
}

const NODE = '/opt/node';
const START = '/opt/openclaw-start.cjs';
const SCRATCH = '/var/cache/openclaw-install';

const VARIABLES = {
  OPENCLAW_HOME: OPENCLAW.home,
  NODE_COMPILE_CACHE: `${OPENCLAW.home}/.compile-cache`,
  OPENCLAW_NO_RESPAWN: '1',
  OPENCLAW_DISABLE_BONJOUR: '1',
};

function stepsFor({ release, nodeImage }: TemplateOptions): Step[] {
  const source = { type: 'named', reference: nodeImage, login: savedLogin(nodeImage) } as const;
  const install = `npm install --global openclaw@${release}`;
  const command = [
    `${install} --prefix ${NODE} --cache ${SCRATCH} --no-fund --no-audit --no-update-notifier`,
    `HOME=${SCRATCH} openclaw --version`,
    `rm -rf ${SCRATCH}`,
  ].join(' && ');
  const text = readFileSync(`${import.meta.dirname}/openclaw-start.cjs`, 'utf8');
  const variables = Object.entries(VARIABLES).map(([name, value]) => ({ name, value }));
  return [
    {
      type: 'copy',
      from: { type: 'source', source, paths: ['/usr/local/'] },
      destination: `${NODE}/`,
      label: `COPY --from=${nodeImage} /usr/local ${NODE}`,
    },
    { type: 'env', variables: [{ name: 'PATH', value: `${NODE}/bin:$PATH` }], label: 'ENV PATH' },
    { type: 'run', command, user: 'root', force: !/^\d+\.\d+\.\d+/.test(release), label: `RUN ${install}` },
    {
      type: 'copy',
      from: { type: 'text', name: 'start', text, expands: false },
      destination: START,
      label: `COPY ${START}`,
    },
    { type: 'env', variables, label: 'ENV OPENCLAW_HOME' },
    { type: 'cmd', command: [`${NODE}/bin/node`, START], label: `CMD node ${START}` },
  ];
}

/** Builds the template `openclaw`, and gives the reference of that very version. */
export async function openClawTemplate(options: TemplateOptions): Promise<string> {
  if (!/^\w[\w.+-]*$/.test(options.release))
    throw new StockadeError(
      'invalid_argument',
      `--release takes a version, such as ${OPENCLAW.version}, or a tag, such as latest`,
    );
  const steps = stepsFor(options);
  const plan: Plan = { stages: [{ source: { type: 'template', reference: 'base' }, label: 'FROM base', steps }] };
  const settings = { dataDir: options.dataDir, quietIfCached: true };
  return (await buildTemplate(() => ({ plan: () => plan }), { name: 'openclaw' }, settings)).reference;
}
