import { isDeepStrictEqual } from 'node:util';
import { StockadeError } from '../core/errors.ts';
import { MAX_LAYERS } from '../core/image.ts';
import { changed } from './drafts.ts';
import type { Draft } from './job.ts';
import { type StepRunner, stacked } from './step-runner.ts';

/** The rest is left for one step's mounts, and for the snapshots of sandboxes. */
const SQUASH_AT_LAYERS = MAX_LAYERS - 20;

interface Findings {
  user: string | undefined;
  lacks: string[];
  unchanged: boolean | undefined;
  replacesTop: boolean;
}

async function prepare(runner: StepRunner, draft: Draft, skipUser: boolean): Promise<Draft & { lacks: string[] }> {
  const { image, workdir } = draft.environment;
  const defaultUser = skipUser ? undefined : draft.environment.user;
  const { layers, facts } = await runner.apply<Findings>(image, {
    recipe: ['prepare', skipUser, defaultUser, workdir],
    mayContinue: !skipUser,
    leavesNoLayer: ({ unchanged }) => unchanged === true,
    async perform(bench, continues) {
      const found = await (await bench.call('prepareImage', { skipUser, defaultUser, workdir })).result();
      if (found.foreign) {
        throw new StockadeError('unsupported', `The image's programs are for ${found.foreign}, and cannot run here`, {
          hint: `Use an image for ${process.arch}.`,
        });
      }
      const user = found.defaultUser ?? defaultUser;
      if (user !== undefined) await (await bench.call('ensureUser', { user })).result();
      return { user, lacks: found.lacks, unchanged: found.unchanged, replacesTop: continues && !found.unchanged };
    },
  });
  const under = facts.replacesTop ? { ...image, layers: image.layers.slice(0, -1) } : image;
  const prepared = changed(draft, { image: stacked(under, layers), user: facts.user ?? draft.environment.user });
  return { ...prepared, isPrepared: true, lacks: facts.lacks };
}

/** A Dockerfile may add a `user` of its own, or give uid 1000 to another, so ours comes only at the end. */
export async function fitForCommands(runner: StepRunner, draft: Draft): Promise<Draft> {
  return draft.isPrepared ? draft : prepare(runner, draft, runner.job.dialect === 'docker' && !draft.origin);
}

export async function fitForSandboxes(runner: StepRunner, draft: Draft): Promise<Draft> {
  const { environment, origin } = draft;
  if (origin && isDeepStrictEqual(origin.image, environment.image) && origin.user === environment.user) return draft;
  const prepared = await prepare(runner, draft, false);
  runner.finish();
  for (const sentence of prepared.lacks) runner.note('warn', sentence);
  return prepared;
}

/** Merges layers when there are nearly too many to mount. */
export async function withRoomForLayers(runner: StepRunner, draft: Draft): Promise<Draft> {
  const { image } = draft.environment;
  if (image.layers.length < SQUASH_AT_LAYERS) return draft;
  const { parts, caller, signal, defer } = runner.job;
  const { layers, facts } = await runner.cached(image, ['squash'], async () => {
    const squashed = await parts.layerArchives.squash(caller.project, image, signal);
    defer(() => squashed.release());
    return { layers: squashed.image.layers, facts: { base: squashed.image.base } };
  });
  return changed(draft, { image: { base: facts.base, layers } });
}
