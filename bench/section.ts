import type { WorkloadTemplate } from '../src/core/workload-templates.ts';
import type { Docker } from './docker/docker.ts';
import type { Package } from './installation.ts';
import type { Row } from './report.ts';
import type { Defer } from './scope.ts';
import type { Side } from './side.ts';

export interface Bench {
  /** Chooses a count or a size by the kind of run. */
  scale(full: number, quick: number): number;
  signal: AbortSignal;
  /** A directory on a real disk, removed after the run. */
  scratch: string;
  /** The baselines start on first use, and stay until the run ends. */
  floor(): Promise<Side>;
  docker(): Promise<Docker>;
}

export interface Section {
  name: string;
  summary: string;
  needs: Package[];
  /** A quick run leaves it out, unless it is named. */
  slow?: true;
  /** Built-in templates, other than `base`. */
  templates?: WorkloadTemplate[];
  /** Fetches anything else that it needs, while there is a network. */
  prepare?(): void;
  /** What it defers is undone before the next section starts. */
  measure(bench: Bench, defer: Defer): Promise<Row[]>;
}
