import { StockadeError } from '../core/errors.ts';
import type { VolumeMount } from '../core/image.ts';
import { mountPathsProblem } from '../core/mount-paths.ts';
import { MiB } from '../core/units.ts';
import type { CommandLine, Mount, Step } from '../dockerfile/plan.ts';
import { entryOf } from '../policy/memo.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import { copyStep } from './copy-step.ts';
import { absolutePath, userOf, withLayers } from './drafts.ts';
import type { Draft, Job } from './job.ts';
import type { Sources } from './sources.ts';
import { outputOf } from './step-command.ts';
import type { StepRunner } from './step-runner.ts';

/** The directories of `--mount=type=cache`, by id. They last as long as the build. */
export type CacheVolumes = Map<string, Promise<string>>;

export function argvOf({ dialect }: Job, { environment }: Draft, command: CommandLine): string[] {
  if (typeof command !== 'string') return command;
  return [...(dialect === 'e2b' ? ['/bin/bash', '-l', '-c'] : (environment.shell ?? ['/bin/sh', '-c'])), command];
}

async function scratchVolume({ parts: { storage }, defer, terms }: Job): Promise<string> {
  const id = storage.newId();
  defer(storage.hold([id]));
  await storage.createVolume(id, terms().policy.limits.diskBytes, { scratch: true });
  return id;
}

async function volumeFor(job: Job, caches: CacheVolumes, mount: Mount, path: string): Promise<VolumeMount> {
  const stored = await (mount.type === 'cache'
    ? entryOf(caches, mount.id, () => scratchVolume(job))
    : scratchVolume(job));
  return { volume: { stored }, path, readOnly: false };
}

/** Through an archive, since the image may have no chmod. */
async function openToAll(bench: Workbench, root: string): Promise<void> {
  const tar = (await import('tar-stream')).pack();
  tar.entry({ name: './', type: 'directory', mode: 0o1777 });
  tar.finalize();
  await (await bench.call('applyArchive', { root, format: 'own', maxBytes: MiB })).upload(tar as AsyncIterable<Buffer>);
}

/** A bind mount is a copy whose layer lies under the command, and is left out of the result. */
export async function runStep(
  runner: StepRunner,
  draft: Draft,
  { sources, caches }: { sources: Sources; caches: CacheVolumes },
  step: Extract<Step, { type: 'run' }>,
): Promise<Draft> {
  const { job } = runner;
  const directories: [Mount, path: string][] = [];
  let bound = draft;
  for (const mount of step.mounts ?? []) {
    if (mount.type === 'bind') bound = await copyStep(runner, bound, sources, mount.copy);
    else directories.push([mount, (await absolutePath(runner, draft, mount.target)).replace(/(?<=.)\/$/, '')]);
  }
  const problem = mountPathsProblem(directories.map(([, path]) => path));
  if (problem) throw new StockadeError('invalid_argument', `Its mount's target ${problem}`);
  const [cmd = '', ...args] = argvOf(job, draft, step.command);
  const cwd = draft.environment.workdir ?? (job.dialect === 'e2b' ? undefined : '/');
  const request = { user: step.user ?? userOf(runner, draft), config: { cmd, args, cwd, envs: draft.variables } };
  const { layers } = await runner.apply(bound.environment.image, {
    recipe: ['run', request, directories],
    access: step.network === 'none' ? 'no-network' : 'network',
    prepare: () => Promise.all(directories.map(([mount, path]) => volumeFor(job, caches, mount, path))),
    async perform(bench) {
      for (const [, path] of directories) await openToAll(bench, path);
      for await (const { kind, bytes } of outputOf(job, bench, request)) job.log.output(kind, bytes);
    },
  });
  return withLayers(draft, layers);
}
