import { rmSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';
import { identify, isAlive, type ProcessIdentity } from '../core/process-identity.ts';
import type { BuildProgress, WorkloadTemplate } from '../core/workload-templates.ts';
import type { Progress } from './progress.ts';
import { lineOf, PREFIXES } from './workload-recipes.ts';

interface Posted {
  builder: ProcessIdentity;
  progress: BuildProgress;
}

/** Every user may read it, so whoever waits for a build can follow it, whoever began it. */
const progressFile = (template: WorkloadTemplate): string => `${hostPaths.run}/${PREFIXES[template]}.progress`;

/** As root, with the build's lock. */
export function postProgress(template: WorkloadTemplate): Progress {
  const builder = identify(process.pid);
  return {
    update(fraction, detail) {
      const posted: Posted = { builder, progress: { template, percent: Math.floor(fraction * 100), detail } };
      tolerating(['ENOSPC'], () => writeJsonFile(progressFile(template), posted, { mode: 0o644 }));
    },
    end: () => rmSync(progressFile(template), { force: true }),
  };
}

export function ownProgressOf(template: WorkloadTemplate): BuildProgress | undefined {
  const posted = readJsonFile<Posted>(progressFile(template));
  return posted && isAlive(posted.builder) ? posted.progress : undefined;
}

/** Of its build, or of the one that must come first. */
export function progressOf(template: WorkloadTemplate): BuildProgress | undefined {
  return lineOf(template).map(ownProgressOf).findLast(Boolean);
}
