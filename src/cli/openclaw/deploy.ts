import type { PolicyGrants } from '../../api/admin/grant-routes.ts';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { Deployments } from '../../client/deployments.ts';
import type { DeployOrder } from '../../core/deployment-api.ts';
import { requireDeploymentName } from '../../core/deployment-names.ts';
import { StockadeError } from '../../core/errors.ts';
import { OPENCLAW } from '../../core/openclaw.ts';
import { type OutputOptions, sayLines, showOutcome } from '../deploying/outcome.ts';
import { aboutServer, withProgress } from '../deploying/progress.ts';
import { connect } from '../find-server.ts';
import { openClawTemplate, type TemplateOptions } from './template.ts';

export interface OpenClawOptions extends OutputOptions, TemplateOptions {
  model: string;
  name: string;
  policy: string;
  env?: Record<string, string>;
}

/** The UI's WebSocket never ends by itself, and the next gateway waits for it. */
const DRAIN_MS = 2000;

/** Finds the usual mistakes before a long build. */
async function requireModel(client: ApiClient, { model, name, policy }: OpenClawOptions): Promise<void> {
  const [, provider] = /^([^/]+)\/./.exec(model.toLowerCase()) ?? [];
  if (!provider) throw new StockadeError('invalid_argument', '--model takes PROVIDER/NAME, such as local/qwen3-8b');
  const hint = `The server's config needs lines like these, and then "stockade reload":
providers:
  ${provider}: { api: openai, url: "http://127.0.0.1:1234/v1" }
policies:
  ${policy}:
    deploy: allow
    volumes: [{ allow: ${name}, access: writable }]
    models: { allow: ["${provider}/*"] }`;
  const { providers } = await client
    .call<PolicyGrants>('GET', `${ADMIN}/session-grants`, { query: { policy } })
    .catch((cause: StockadeError) => {
      if (!['invalid_argument', 'not_found'].includes(cause.code)) throw cause;
      throw new StockadeError(cause.code, `There is no policy "${policy}"`, { hint, cause });
    });
  if (providers.some(({ name, api, needsKey }) => name === provider && api === 'openai' && !needsKey)) return;
  const message = `The policy "${policy}" offers no provider "${provider}" that has OpenAI's API and needs no key of yours`;
  throw new StockadeError('denied', message, { hint });
}

async function ensureVolume(client: ApiClient, name: string): Promise<void> {
  const volumes = await client.call<{ name: string }[]>('GET', `${ADMIN}/volumes`);
  if (!volumes.some((volume) => volume.name === name))
    await client.call('POST', `${ADMIN}/volumes`, { json: { name } });
}

export async function deployOpenClaw(options: OpenClawOptions): Promise<void> {
  const { model, policy, env } = options;
  const name = requireDeploymentName(options.name);
  const client = await connect(options);
  await requireModel(client, options);
  const template = await openClawTemplate(options);
  await ensureVolume(client, name);
  const order: DeployOrder = {
    ...{ name, template, policy, port: OPENCLAW.port, idleMs: 0, drainMs: DRAIN_MS },
    env: { ...env, STOCKADE_MODEL: model },
    volumes: [{ name, path: OPENCLAW.home, readOnly: false }],
    network: { allowPublicTraffic: false },
    health: { path: OPENCLAW.healthPath, startTimeoutMs: OPENCLAW.startTimeoutMs },
  };
  const server = await aboutServer(client);
  const deployment = await withProgress(client, server, (progress) => new Deployments(client).deploy(order, progress));
  sayLines(`version ${deployment.version.number} of ${name} is live, with its state on the volume ${name}`);
  showOutcome(deployment, server.url, options);
}
