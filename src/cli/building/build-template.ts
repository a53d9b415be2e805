import { constants } from 'node:os';
import type { BuildDone, BuildMessage, BuildRequestBody } from '../../api/admin/build-routes.ts';
import { ADMIN, type ApiClient, connectionLost } from '../../client/api-client.ts';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import type { Plan } from '../../dockerfile/plan.ts';
import { userCacheDir } from '../../setup/user-files.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { BuildLog } from './build-log.ts';
import { FileDigests } from './file-digests.ts';
import type { Builder, Recipe } from './recipes.ts';
import { Uploads } from './uploads.ts';

export type BuildSettings = Omit<BuildRequestBody, 'plan'>;

const CANCELLING = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const HOW_TO_LOG_IN =
  'A login comes from "auths" in ~/.docker/config.json, or from: stockade build --image REF --username NAME --password-stdin';

/** Names the place as editors read it, and leaves out output that the log has just shown. */
function explained(error: unknown, { file }: Plan, log: BuildLog): StockadeError {
  const { code, message } = StockadeError.from(error);
  const placed = message.startsWith(`${file}, line `) ? `${file}:${message.slice(`${file}, line `.length)}` : message;
  const brief = log.hasOutput ? placed.replace(/\. Its output ended with:\n.*/s, '') : placed;
  return new StockadeError(code, /\ba login\b/.test(brief) ? `${brief}\n${HOW_TO_LOG_IN}` : brief);
}

async function follow(client: ApiClient, json: BuildRequestBody, log: BuildLog): Promise<BuildDone> {
  for await (const frame of await client.frames('POST', `${ADMIN}/builds`, { json })) {
    if (frame.kind === 'done') return frame.value as BuildDone;
    if (frame.kind === 'message') log.message(frame.value as BuildMessage);
    else if (frame.kind === 'data' || frame.kind === 'stderr') log.output(frame.bytes);
    if (process.stderr.writableNeedDrain) await new Promise((drained) => process.stderr.write('', drained));
  }
  throw connectionLost();
}

async function build(recipe: Recipe, settings: BuildSettings, client: ApiClient, log: BuildLog): Promise<BuildDone> {
  const builder = await client.call<Builder>('GET', `${ADMIN}/builder`);
  const uploads = new Uploads(new FileDigests(`${userCacheDir()}/digests`, recipe.subject ?? ''));
  const plan = recipe.plan(builder, uploads, (message) => log.say(message));
  await uploads.sendMissing(client, (message) => log.say(message));
  // The server cancels a build whose client has gone.
  const cancel = (signal: NodeJS.Signals): void => {
    log.say('the build is cancelled. The steps that had finished stay cached.');
    process.exit(128 + constants.signals[signal]);
  };
  for (const signal of CANCELLING) process.on(signal, cancel);
  try {
    return await follow(client, { ...settings, plan }, log);
  } catch (error) {
    throw explained(error, plan, log);
  } finally {
    for (const signal of CANCELLING) process.off(signal, cancel);
  }
}

export async function buildTemplate(
  makeRecipe: () => Recipe | Promise<Recipe>,
  settings: BuildSettings,
  options: ServerOptions & { quietIfCached?: boolean },
): Promise<BuildDone> {
  try {
    const recipe = await makeRecipe();
    return await build(recipe, settings, await connect(options), new BuildLog(options));
  } catch (cause) {
    if (!errnoOf(cause)) throw cause;
    throw new StockadeError('invalid_argument', `Cannot read a file: ${StockadeError.from(cause).message}`, { cause });
  }
}
