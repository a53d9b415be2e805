import type { Caller } from '../access/caller.ts';
import type { Projects } from '../access/projects.ts';
import type { BuildCache } from '../catalogue/build-cache.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { Environment } from '../catalogue/template.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Creation } from '../sandboxes/creation.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';
import type { StartCommands } from '../sandboxes/start-command.ts';
import type { Workbenches } from '../sandboxes/workbenches.ts';
import type { Benches } from './benches.ts';
import type { BuildLog } from './build-log.ts';
import type { BuildTerms } from './build-policy.ts';
import type { GateNotes } from './gate-notes.ts';
import type { Pulls } from './oci/pulls.ts';
import type { StepQueue } from './step-queue.ts';
import type { Uploads } from './uploads.ts';
import type { WarmStep } from './warm-steps.ts';

export interface EngineParts {
  config: LiveConfig;
  projects: Projects;
  catalogue: Catalogue;
  storage: Storage;
  workbenches: Workbenches;
  commands: Commands;
  creation: Creation;
  startCommands: StartCommands;
  layerArchives: LayerArchives;
  pulls: Pulls;
  uploads: Uploads;
  steps: BuildCache;
  /** Says which templates have used which pulled images, by origin. */
  images: BuildCache;
  queue: StepQueue;
  gateNotes: GateNotes;
}

/** Docker's steps run as root in `/`, and E2B's as `user` in its home, under a login shell. */
export type Dialect = 'docker' | 'e2b';

/** One build, as its steps see it. */
export interface Job {
  parts: EngineParts;
  caller: Caller;
  /** Unset for a build that has no name. */
  template: string | undefined;
  dialect: Dialect;
  force: boolean;
  pull: boolean;
  log: BuildLog;
  benches: Benches;
  /** `firstChanged` is the first step that had to be run after one that was cached. */
  progress: { hasHit: boolean; firstChanged?: WarmStep };
  signal: AbortSignal;
  /** As they are now: the config may be reloaded, or the key revoked, while the build runs. */
  terms(): BuildTerms;
  /** Registers what to let go of when the build ends, either way. */
  defer(release: () => unknown): void;
  /** Registers an entry that the build's template is to keep. */
  used(cache: BuildCache, key: string): Promise<boolean>;
}

/** A stage, as far as it has come. */
export interface Draft {
  environment: Environment;
  /** The environment's, and the build's arguments. */
  variables: Record<string, string>;
  /** Whether it has been given what commands need, which an image from outside may lack. */
  isPrepared: boolean;
  /** The template that it began as. */
  origin?: Environment;
}
