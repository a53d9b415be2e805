import type { Project } from '../access/projects.ts';
import { StockadeError } from '../core/errors.ts';
import { formatBytes } from '../core/units.ts';
import type { Limits } from '../policy/policy.ts';

export interface QuotaUse {
  sandboxes: number;
  memoryBytes: number;
  cpus: number;
}

/** What each project has taken. Checking and taking are one synchronous step, so parallel creates cannot overshoot. */
export class Quotas {
  readonly #use = new Map<string, QuotaUse>();

  useOf(project: string): QuotaUse {
    return this.#use.get(project) ?? { sandboxes: 0, memoryBytes: 0, cpus: 0 };
  }

  take(project: Project, limits: Limits): void {
    const after = this.#with(project.id, limits, 1);
    const checks = [
      ['sandboxes', after.sandboxes, project.maxSandboxes, String],
      ['memory', after.memoryBytes, project.maxMemoryBytes, formatBytes],
      ['cpus', after.cpus, project.maxCpus, String],
    ] as const;
    for (const [name, wanted, quota, format] of checks) {
      if (quota === null || wanted <= quota) continue;
      throw new StockadeError(
        'exhausted',
        `The ${name} quota of project "${project.id}" is ${format(quota)}, and this would make ${format(wanted)}`,
        {
          hint: `Kill a sandbox, or raise it with "stockade projects set ${project.id} --${name}".`,
        },
      );
    }
    this.#use.set(project.id, after);
  }

  /** Counts a sandbox that is already running, whatever the quota now is. */
  count(project: string, limits: Limits): void {
    this.#use.set(project, this.#with(project, limits, 1));
  }

  release(project: string, limits: Limits): void {
    this.#use.set(project, this.#with(project, limits, -1));
  }

  #with(project: string, limits: Limits, sign: 1 | -1): QuotaUse {
    const { sandboxes, memoryBytes, cpus } = this.useOf(project);
    // In whole millionths, so that tenths of a processor add up, and what is released is what was taken.
    return {
      sandboxes: sandboxes + sign,
      memoryBytes: memoryBytes + sign * limits.memoryBytes,
      cpus: (Math.round(cpus * 1e6) + sign * Math.round(limits.cpus * 1e6)) / 1e6,
    };
  }
}
