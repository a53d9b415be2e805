import { GiB } from './units.ts';

/** The built-in templates that are made when they are first wanted. Each comes after the one that it is made from. */
export const WORKLOAD_TEMPLATES = ['code-interpreter-v1', 'browser', 'desktop'] as const;
export type WorkloadTemplate = (typeof WORKLOAD_TEMPLATES)[number];

export const isWorkloadTemplate = (name: string): name is WorkloadTemplate =>
  WORKLOAD_TEMPLATES.some((template) => template === name);

/** The built-in template that one of E2B's images on Docker Hub stands for, by its repository. */
export const E2B_IMAGES: ReadonlyMap<string, string> = new Map([
  ['e2bdev/base', 'base'],
  ['e2bdev/code-interpreter', 'code-interpreter-v1'],
  ['e2bdev/desktop', 'desktop'],
]);

/** The most that a build takes on disk, with its downloads. */
export const BUILD_BYTES = 2 * GiB;

export interface BuildProgress {
  /** The one that is being built, which may be the one under that which is wanted. */
  template: WorkloadTemplate;
  percent: number;
  detail: string;
}
